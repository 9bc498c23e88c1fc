"""Each greenlet has its own scopes and tags."""

import time

import greenlet
import opscope
from opscope import memory, profile, scope


def take_turns(*works):
    """Each is given a function that lets the others run."""
    main = greenlet.getcurrent()
    waiting = [greenlet.greenlet(lambda work=work: work(main.switch)) for work in works]
    while waiting := [it for it in waiting if not it.dead]:
        for it in waiting:
            it.switch()


def request(name, seconds=0.0):
    def work(let_others_run):
        with scope(name):
            let_others_run()
            with scope("query"):
                time.sleep(seconds)
                let_others_run()

    return work


def test_greenlets_do_not_nest_in_one_another(paths):
    with profile() as p, scope("serve"):
        take_turns(request("a"), request("b", seconds=0.2))
        with scope("after"):
            pass
    assert paths(p.report) == dict.fromkeys(
        ["serve", "serve/after", "a", "a/query", "b", "b/query"], 1
    )
    own, others = (p.report.row(name)["total_ns"] for name in "ab")
    assert own < others / 2 and p.report.row("serve")["self_ns"] < others / 2
    assert not p.report.open_scopes


def test_a_block_that_greenlets_share_ends_for_the_one_that_leaves_it(paths):
    shared = scope("shared")

    def work(name, turns):
        def run(let_others_run):
            with scope(name):
                with shared:
                    for _ in range(turns):
                        let_others_run()
                with scope("next"):
                    pass

        return run

    with profile() as p:
        take_turns(work("a", 1), work("b", 3))
    assert set(paths(p.report)) == {"a", "a/shared", "a/next", "b", "b/shared", "b/next"}


def test_a_tag_stays_with_its_greenlet():
    pool = memory.Pool("cuda:0")

    def work(tag, address):
        def run(let_others_run):
            with memory.tag(tag):
                let_others_run()
                pool.allocated(address, address)

        return run

    with profile(gpu=False) as p, memory.tag("main"):
        take_turns(work("a", 100), work("b", 200))
        pool.allocated(400, 400)
    held = {row["tag"]: row["live_bytes"] for row in p.report.memory}
    assert held == {"a": 100, "b": 200, "main": 400}


def test_bind_carries_a_path_into_a_greenlet(paths):
    with profile() as p, scope("serve"):
        take_turns(opscope.bind(request("a")), request("b"))
    assert set(paths(p.report)) == {"serve", "serve/a", "serve/a/query", "b", "b/query"}


def test_a_greenlet_that_is_killed_or_outlives_its_recording_leaves_nothing_open(paths):
    main = greenlet.getcurrent()
    killed, older = (greenlet.greenlet(request(name)) for name in ("killed", "older"))
    with profile():
        older.switch(main.switch)
    with profile() as p:
        killed.switch(main.switch)
        older.switch()
        killed.throw()
        older.switch()
    assert paths(p.report) == {"killed": 1, "query": 1} and not p.report.open_scopes


def test_a_tracer_that_has_been_removed_is_back_in_the_next_recording(paths):
    greenlet.settrace(None)
    with profile() as p:
        take_turns(request("a"), request("b"))
    assert set(paths(p.report)) == {"a", "a/query", "b", "b/query"}


def test_a_mock_of_greenlet_is_left_alone(script):
    done = script("""
        import sys, unittest.mock
        sys.modules["greenlet"] = mock = unittest.mock.NonCallableMock()
        mock.getcurrent.return_value.parent = None
        import opscope
        with opscope.profile(), opscope.scope("step"):
            print(mock.mock_calls)
    """)
    assert done.stdout == "[]\n"


def test_a_late_import_another_thread_and_the_programs_own_tracer(script):
    done = script("""
        import threading, opscope

        def serve():
            with opscope.scope("before"):
                pass
            import greenlet
            switches = []
            greenlet.settrace(lambda *_: switches.append(1))

            def work(name):
                with opscope.scope(name):
                    greenlet.getcurrent().parent.switch()

            both = [greenlet.greenlet(work) for _ in "ab"]
            for _ in range(2):
                for it, name in zip(both, "ab"):
                    it.switch(name)
            print(len(switches))

        with opscope.profile() as p:
            thread = threading.Thread(target=serve)
            thread.start()
            thread.join()
        print(*sorted(row["path"] for row in p.report.paths))
    """)
    assert done.stdout == "8\na b before\n"
