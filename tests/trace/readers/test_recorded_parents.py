"""Parents and ends that a recording states, where the times alone would mislead."""

from rangesvc.trace import summarise


def rows_of(run_python, tmp_path, program):
    assert run_python(program, env={"RANGE_OUTPUT": "out.json"}).stderr == ""
    return {"/".join(row.path): row for row in summarise([tmp_path / "out.json"]).ranges}


def test_a_child_that_outlives_its_parent_keeps_its_path_and_leaves_no_negative_time(run_python, tmp_path):
    program = """
        import asyncio
        from rangesvc import annotate

        @annotate("mail")
        async def mail():
            await asyncio.sleep(0.01)
            await asyncio.to_thread(annotate("send")(len), "")

        async def main():
            with annotate("request"):
                task = asyncio.create_task(mail())
                await asyncio.sleep(0)
            await task

        with annotate("main"):
            asyncio.run(main())
    """
    rows = rows_of(run_python, tmp_path, program)
    assert list(rows) == ["main", "main/request", "main/request/mail", "main/request/mail/send"]
    assert 0 < rows["main/request"].cpu_self_ns < rows["main/request"].cpu_ns
    assert rows["main/request/mail"].cpu_ns >= 9_000_000


def test_a_with_gets_its_true_end_though_its_thread_never_runs_again(run_python, tmp_path):
    program = """
        import threading
        from rangesvc import annotate

        def stream():
            with annotate("stream"):
                yield

        def begin_and_sleep():
            next(generator)
            begun.set()
            threading.Event().wait()

        generator, begun = stream(), threading.Event()
        with annotate("whole"):
            threading.Thread(target=begin_and_sleep, daemon=True).start()
            begun.wait()
            generator.close()
        threading.Event().wait(0.1)
    """
    rows = rows_of(run_python, tmp_path, program)
    assert (rows["stream"].count, rows["stream"].unfinished) == (1, 0)
    assert rows["stream"].cpu_ns < rows["whole"].cpu_ns
