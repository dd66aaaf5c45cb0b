"""A network in memory. It has no threads and no sockets, so real hosts run on it under a jumping clock."""

import errno
import itertools
import os

import trio

from transport.endpoints import format_endpoint

WINDOW = 256 * 1024


def _error(number):
    return OSError(number, os.strerror(number))


class MemoryNet:
    """Hosts are named by IP address. A dial to an address that nobody has is never answered."""

    def __init__(self, latency=0):
        self.dials = []  # (trio time, from IP, endpoint)
        self.latency = latency
        self._hosts = {}
        self._listeners = {}
        self._pipes = {}  # An ordered set, so that a run repeats exactly.
        self._partitions = set()
        self._blocked = set()
        self._rates = {}

    def sockets(self, ip):
        return self._hosts.setdefault(ip, MemorySockets(self, ip))

    def partition(self, a, b):
        """Nothing passes, and nobody is told. As in TCP, a stream that outlasts this loses no bytes."""
        self._partitions.add(frozenset((a, b)))

    def heal(self, a, b):
        """Undo `partition`, and `block_dials` in both directions."""
        self._partitions.discard(frozenset((a, b)))
        self._blocked -= {(a, b), (b, a)}
        for pipe in self._between(a, b):
            pipe.changed()

    def cut(self, a, b):
        """Reset the live streams between two hosts."""
        for pipe in self._between(a, b):
            pipe.reset = True
            pipe.changed()

    def block_dials(self, a, b):
        """Dials from `a` to `b` go unanswered, as behind a firewall. Those from `b` still work."""
        self._blocked.add((a, b))

    def throttle(self, a, b, bytes_per_second):
        """Slow what `a` sends to `b`."""
        self._rates[a, b] = bytes_per_second

    def change_network(self, ip):
        """Tell a host that its network has changed."""
        for changed in self._hosts[ip].watchers:
            changed()

    def streams(self, a, b):
        """How many connections between two hosts are open at either end."""
        return len(self._between(a, b)) // 2

    def _between(self, a, b):
        return [pipe for pipe in self._pipes if {pipe.source, pipe.target} == {a, b}]

    def _apart(self, a, b):
        return frozenset((a, b)) in self._partitions


class MemorySockets:
    def __init__(self, net, ip):
        self.watchers = []
        self._net = net
        self._ip = ip

    async def connect(self, host, port):
        net, here = self._net, self._ip
        net.dials.append((trio.current_time(), here, format_endpoint(host, port)))
        await trio.sleep(2 * net.latency)
        if host not in net._hosts or net._apart(here, host) or (here, host) in net._blocked:
            await trio.sleep_forever()
        if (host, port) not in net._listeners:
            raise _error(errno.ECONNREFUSED)
        out, back = _Pipe(net, here, host), _Pipe(net, host, here)
        net._listeners[host, port].arrivals.send_nowait(_Stream(back, out))
        return _Stream(out, back)

    async def listen(self, host, port):
        await trio.lowlevel.checkpoint()
        taken = self._net._listeners
        if host not in ("", "0.0.0.0", self._ip):
            raise _error(errno.EADDRNOTAVAIL)
        port = port or next(free for free in itertools.count(40000) if (self._ip, free) not in taken)
        if (self._ip, port) in taken:
            raise _error(errno.EADDRINUSE)
        return [_Listener(taken, (self._ip, port))], port

    def remote_ip(self, stream):
        return stream.incoming.source

    def local_ips(self):
        return [self._ip]

    async def watch(self, changed):
        self.watchers.append(changed)
        try:
            await trio.sleep_forever()
        finally:
            self.watchers.remove(changed)


class _Listener(trio.abc.Listener):
    def __init__(self, table, address):
        self.arrivals, self._backlog = trio.open_memory_channel(float("inf"))
        self._table = table
        self._address = address
        table[address] = self

    async def accept(self):
        return await self._backlog.receive()

    async def aclose(self):
        if self._table.get(self._address) is self:
            del self._table[self._address]
            while self._backlog.statistics().current_buffer_used:
                self._backlog.receive_nowait().close()
        await trio.lowlevel.checkpoint()


class _Pipe:
    """One direction of a stream."""

    def __init__(self, net, source, target):
        self.net, self.source, self.target = net, source, target
        self.buffer = bytearray()
        self.writer_closed = self.reader_closed = self.reset = False
        self._waiters = trio.lowlevel.ParkingLot()
        net._pipes[self] = None

    @property
    def passable(self):
        return not self.net._apart(self.source, self.target)

    def changed(self):
        self._waiters.unpark_all()
        if self.writer_closed and self.reader_closed:
            self.net._pipes.pop(self, None)

    async def write(self, data):
        await trio.lowlevel.checkpoint()
        rest = memoryview(data)
        while rest:
            if self.writer_closed:
                raise trio.ClosedResourceError
            if self.reset or (self.reader_closed and self.passable):
                raise trio.BrokenResourceError
            if room := WINDOW - len(self.buffer):
                self.buffer += rest[:room]
                rest = rest[room:]
                self.changed()
            else:
                await self._waiters.park()

    async def read(self, most):
        await trio.lowlevel.checkpoint()
        while not (
            self.reader_closed or self.reset or (self.passable and (self.buffer or self.writer_closed))
        ):
            await self._waiters.park()
        if self.reader_closed:
            raise trio.ClosedResourceError
        if self.reset:
            raise trio.BrokenResourceError
        size, delay = min(most, len(self.buffer)), self.net.latency
        if rate := self.net._rates.get((self.source, self.target)):
            size = min(size, 1500)
            delay += size / rate
        if delay:
            await trio.sleep(delay)
        data = bytes(self.buffer[:size])
        del self.buffer[:size]
        self.changed()
        return data


class _Stream(trio.abc.Stream):
    def __init__(self, outgoing, incoming):
        self.outgoing, self.incoming = outgoing, incoming

    async def send_all(self, data):
        await self.outgoing.write(data)

    async def wait_send_all_might_not_block(self):
        await trio.lowlevel.checkpoint()

    async def receive_some(self, max_bytes=None):
        return await self.incoming.read(max_bytes or 65536)

    def close(self):
        self.outgoing.writer_closed = self.incoming.reader_closed = True
        self.outgoing.changed()
        self.incoming.changed()

    async def aclose(self):
        self.close()
        await trio.lowlevel.checkpoint()
