"""What every vendor's library may expect. A backend's tests inherit these and supply the `tool` fixture."""

MEMORY_LIMIT_MB = 20


def growth_mb(run_python, env, statement, count):
    """How much a child's resident memory grows while it runs `statement` for each `i` up to `count`."""
    program = f"""
        import resource, rangesvc

        def resident():
            with open("/proc/self/statm") as statm:
                return int(statm.read().split()[1]) * resource.getpagesize()

        rangesvc.mark("load the backend")
        before = resident()
        for i in range({count}):
            {statement}
        print((resident() - before) / 1e6)
    """
    return float(run_python(program, env=env).stdout)


class VendorContract:
    backend = ""

    def run(self, run_python, tool, program, **env):
        return run_python(program, env={"RANGE_BACKEND": self.backend, **tool.env, **env})

    def test_auto_picks_the_backend_of_the_attached_tool(self, run_python, tool):
        program = """
            from rangesvc import annotate
            with annotate("outer"), annotate("inner"):
                pass
        """
        assert run_python(program, env=tool.env).stderr == ""
        assert tool.paths() == ["outer", "outer/inner"]

    def test_an_exception_closes_every_range_that_it_leaves(self, run_python, tool):
        program = """
            import contextlib, rangesvc

            @rangesvc.annotate("fails")
            def fails():
                raise KeyError

            with contextlib.suppress(KeyError), rangesvc.annotate("outer"):
                fails()
            with rangesvc.annotate("next"):
                pass
        """
        self.run(run_python, tool, program)
        assert tool.paths() == ["outer", "outer/fails", "next"]

    def test_an_end_with_no_start_never_reaches_the_library(self, run_python, tool):
        program = """
            import rangesvc
            rangesvc.pop_range()
            rangesvc.stop("never")
            handle = rangesvc.start_range("once")
            rangesvc.end_range(handle)
            rangesvc.end_range(handle)
        """
        self.run(run_python, tool, program)
        tool.paths()
        assert tool.names("start") == ["once"]
        assert "double end: never" in tool.names("mark", "push")

    def test_a_forked_child_ends_none_of_its_parents_ranges(self, run_python, tool):
        program = """
            import os, rangesvc
            rangesvc.start("keyed")
            handle = rangesvc.start_range("handled")
            with rangesvc.annotate("parent"):
                child = os.fork()
            rangesvc.stop("keyed")
            rangesvc.end_range(handle)
            if child:
                assert os.waitpid(child, 0)[1] == 0
            else:
                with rangesvc.annotate("child"):
                    pass
        """
        self.run(run_python, tool, program)
        assert {"parent", "child"} <= set(tool.paths())
        assert len(tool.calls("end")) == 2

    def test_a_range_ends_on_the_backend_where_it_began(self, run_python, tool):
        program = f"""
            import rangesvc
            rangesvc.start("heard")
            with rangesvc.annotate("before"):
                rangesvc.configure(backend="noop")
                rangesvc.start("unheard")
                with rangesvc.annotate("silent"):
                    rangesvc.configure(backend="{self.backend}")
                    with rangesvc.annotate("after"):
                        pass
            rangesvc.stop("heard")
            rangesvc.stop("unheard")
        """
        self.run(run_python, tool, program)
        assert tool.paths() == ["before", "before/after"]
        assert tool.names("start") == ["heard"]

    def test_ranges_may_overlap_and_end_on_another_thread(self, run_python, tool):
        program = """
            import threading, rangesvc
            rangesvc.start("first")
            rangesvc.start("second")
            thread = threading.Thread(target=rangesvc.stop, args=["first"])
            thread.start()
            thread.join()
            rangesvc.stop("second")
        """
        self.run(run_python, tool, program)
        starts, ends = tool.calls("start"), tool.calls("end")
        assert [call.id for call in ends] == [call.id for call in starts]
        assert starts[0].id != starts[1].id
        assert ends[0].thread != starts[0].thread == ends[1].thread

    def test_any_string_is_a_name(self, run_python, tool):
        program = r"""
            import rangesvc
            for name in ["%s%n", "層\t\n", "", "a\0b", "a\ud800b", "é" * 1_000_000]:
                with rangesvc.annotate(name):
                    pass
        """
        assert self.run(run_python, tool, program).stderr == ""
        *plain, nul, surrogate, long = tool.paths()
        assert plain == ["%s%n", "層\t\n", ""]
        assert (nul[0], nul[-1]) == (surrogate[0], surrogate[-1]) == ("a", "b")
        assert long.startswith("é" * 500)
        assert len(long.encode()) <= 1024

    def test_a_million_names_take_little_memory(self, run_python, forgetful_tool):
        env = {"RANGE_BACKEND": self.backend, **forgetful_tool}
        statement = "rangesvc.push_range(f'request {i}'); rangesvc.pop_range()"
        assert growth_mb(run_python, env, statement, 1_000_000) < MEMORY_LIMIT_MB

    def test_detecting_the_tool_imports_no_vendors_package(self, run_python, tool):
        program = f"""
            import sys
            before = set(sys.modules)
            from rangesvc.backends.{self.backend} import Annotator
            assert Annotator.detect_tool()
            print(sorted({{"nvtx", "ittapi", "numpy", "ctypes"}} & set(sys.modules) - before))
        """
        assert run_python(program, env=tool.env).stdout == "[]\n"


THREE_STEPS = """
    import rangesvc
    for index in rangesvc.steps(range(3)):
        with rangesvc.annotate(f"work {index}"):
            pass
"""


def window_calls(tool):
    """Pauses, resumptions and the work of `THREE_STEPS`, in order."""
    calls = tool.calls("pause", "resume", "push")
    return [call.name or call.call for call in calls if call.name not in ("step", "fetch")]
