"""Any order of calls gives the vendors what a simple model predicts."""

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

import rangesvc
from tests.runtime.vendor import Vendor, restore_defaults

NAMES = st.sampled_from(["a", "b"])
DOMAINS = st.sampled_from([None, "io"])
KEYS = st.sampled_from([None, 1])


class Service(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.vendors = []
        self.stack = []  # (scope, or None if pushed; name; domain; the vendor that hears it)
        self.keyed = {}  # the vendor that hears it, by (name, key, domain)
        self.marks = []
        self.misuse = rangesvc.status()["misuse"]
        self.configure(listen=True)

    def expect_misuse(self, kind, name=None):
        self.misuse[kind.replace(" ", "_")] += 1
        self.marks.append((self.current, f"mark {kind}: {name}" if name else f"mark {kind}"))

    @rule(listen=st.booleans())
    def configure(self, listen):
        self.current = Vendor() if listen else None
        self.vendors += [self.current] * listen
        rangesvc.configure(backend=self.current or "noop")

    @rule(name=NAMES, key=KEYS, domain=DOMAINS)
    def start(self, name, key, domain):
        rangesvc.start(name, key, domain=domain)
        if (name, key, domain) in self.keyed:
            self.expect_misuse("double start", name)
        self.keyed[name, key, domain] = self.current

    @rule(name=NAMES, key=KEYS, domain=DOMAINS)
    def stop(self, name, key, domain):
        rangesvc.stop(name, key, domain)
        if self.keyed.pop((name, key, domain), "absent") == "absent":
            self.expect_misuse("double end", name)

    @rule(name=NAMES, domain=DOMAINS)
    def push(self, name, domain):
        rangesvc.push_range(name, domain=domain)
        self.stack.append((None, name, domain, self.current))

    @rule(domain=DOMAINS)
    def pop(self, domain):
        rangesvc.pop_range(domain)
        pushed = [i for i, entry in enumerate(self.stack) if entry[0] is None and entry[2] == domain]
        if pushed:
            del self.stack[pushed[-1]]
        else:
            self.expect_misuse("double end")

    @rule(name=NAMES, domain=DOMAINS)
    def enter(self, name, domain):
        self.stack.append((rangesvc.annotate(name, domain=domain).__enter__(), name, domain, self.current))

    @precondition(lambda self: any(entry[0] for entry in self.stack))
    @rule(data=st.data())
    def exit(self, data):
        index = data.draw(st.sampled_from([i for i, entry in enumerate(self.stack) if entry[0]]))
        self.stack.pop(index)[0].__exit__(None, None, None)

    @invariant()
    def each_vendor_holds_the_ranges_that_began_on_it(self):
        for vendor in self.vendors:
            nested = [name for _, name, _, owner in self.stack if owner is vendor]
            keyed = [key[0] for key, owner in self.keyed.items() if owner is vendor]
            assert vendor.faults == []
            assert vendor.stack == nested
            assert sorted(vendor.spans.values()) == sorted(keyed)
            assert vendor.closed == (vendor is not self.current and not nested and not keyed)

    @invariant()
    def each_misuse_is_marked_and_counted(self):
        assert rangesvc.status()["misuse"] == self.misuse
        for vendor in self.vendors:
            marks = [call for call in vendor.calls if call.startswith("mark")]
            assert marks == [mark for owner, mark in self.marks if owner is vendor]

    def teardown(self):
        for scope, _, domain, _ in reversed(self.stack):
            scope.__exit__(None, None, None) if scope else rangesvc.pop_range(domain)
        for key in self.keyed:
            rangesvc.stop(*key)
        restore_defaults()
        for vendor in self.vendors:
            vendor.assert_balanced()
            assert vendor.closed == 1


TestService = Service.TestCase
TestService.settings = settings(max_examples=60, stateful_step_count=40)
