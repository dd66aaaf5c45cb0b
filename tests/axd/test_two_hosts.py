async def test_a_message_crosses_two_hosts_and_is_answered(cluster, autojump_clock):
    a, b = await cluster.paired("a", "b")
    ann, bob = await a.agent("ann"), await b.agent("bob")

    sent = await ann.send("b/bob", "hello", subject="Greeting")
    assert sent["state"] == "delivered"
    message = await bob.fetch(sent["id"])
    assert (message["from"], message["body"]) == ("a/ann", "hello")
    await a.reaches(sent["id"], "fetched")

    await bob.reply(sent["id"], "hi")
    answer = await ann.wait()
    assert (answer["parent"], answer["thread"], answer["subject"]) == (sent["id"], sent["id"], "Re: Greeting")
