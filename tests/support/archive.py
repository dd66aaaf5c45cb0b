"""Export, backup, restore and prune for the hosts of a `cluster`."""

import io
import tempfile

from ax.protocol.requests import archive
from axd.archive import backup, export, verify
from axd.archive.restoring import restore


def unseen(*progress):
    pass


def exported(host, **selection):
    output = io.BytesIO()
    export.export(host.home, archive.Export(host.name, **selection), output, unseen)
    return output.getvalue()


def verified(content):
    with tempfile.TemporaryFile() as file:
        file.write(content)
        file.seek(0)
        return verify.verify(archive.Verify("it"), file, unseen)


def backed_up(host, name="backup"):
    path = host.folder / name
    backup.backup(host.home, archive.Backup(str(path), host.name), unseen)
    return path


def put_back(home, path, dry_run=False, replace=False):
    return restore.restore(home, archive.Restore(str(path), dry_run, True, {}, replace), unseen)


async def restored(host, path):
    await host.stop()
    result = put_back(host.home, path)
    await host.start()
    return result


async def pruned(host, older_than=0, dry_run=False):
    """The counts of messages pruned and kept, and of files."""
    steps = [await host.call(archive.Prune(older_than, dry_run))]
    while steps[-1]["done"] < steps[-1]["total"]:
        steps.append(await host.call(archive.Prune(older_than, dry_run, steps[-1]["done"])))
    files = await host.call(archive.PruneFiles(older_than, dry_run))
    if not dry_run:
        assert (await host.call(archive.Compact()))["not_compacted"] is None
    return sum(one["messages"] for one in steps), sum(one["kept"] for one in steps), files["files"]
