"""Verbs objects in programs that treat them, or themselves, unusually."""


def test_a_verb_fails_on_a_damaged_object_and_leaves_it_alive(ib):
    ib.run("h1", "verbs_damaged")
    assert any("ibv_dealloc_pd" in event["text"] and "`handle` or `context`" in event["text"]
               for event in ib.events())
