def test_mail_sent_while_the_receiver_is_down_arrives_when_it_returns(machines):
    a, b = machines.paired("a", "b")
    ann, bob = a.agent("ann"), b.agent("bob")
    b.ax("daemon", "stop")

    sent = ann.ax("send", "b/bob", "hello")
    assert sent["state"] == "waiting"
    b.ax("daemon", "start")
    a.reaches(sent["id"], "delivered")
    assert bob.ax("messages", "fetch", sent["id"])["body"] == "hello"
    a.reaches(sent["id"], "fetched")
