"""The logic of the Python package's keys, with no daemon and no compile."""

import ast
import functools
import os
import sys
import types
import unittest
from pathlib import Path
from unittest import mock

import jitcache
import torch._inductor.compile_fx
import triton
from jitcache import _key, _library, _origin
from jitcache._jax import audit
from jitcache._key import Bypass
from jitcache._survey import Survey
from jitcache._torch import keys, settings
from jitcache._torch.modifications import Changes
from jitcache._torch.operators import ORIGIN
from jitcache._triton import facts
from torch._subclasses import FakeTensorMode
from torch.nn import functional


def outcome(describe):
    try:
        return describe()
    except Bypass as bypass:
        return bypass.reason


def wrapping(real):
    @functools.wraps(real)
    def wrapper(*args, **kwargs):
        print(end="")
        return real(*args, **kwargs)

    return wrapper


class Keys(unittest.TestCase):
    def test_unequal_values_have_unequal_texts(self):
        values = [1, 1.0, True, "1", b"1", None, "None", [1], ["a b"], ["a", "b"], ["a,b"], {1: 2}]
        values += [[[1, 2]], {1, 2}, 0.0, -0.0, slice(1), [None, 1, None]]
        self.assertEqual(len({_key.text(it, repr) for it in values}), len(values))

    def test_a_long_value_is_hashed_and_a_harmless_variable_left_out(self):
        given = {"UNIT_A": "1", "UNIT_B": "a secret token", "UNIT_DIR": "x", "UNIT_DIRECT": "y"}
        with mock.patch.dict(os.environ, given):
            lines = _key.variables("UNIT_", "UNIT_DIR")
        self.assertEqual(lines, ["UNIT_A=1", f"UNIT_B#{_key.digest('a secret token')}", "UNIT_DIRECT=y"])

    def test_the_library_knows_each_reason_for_a_bypass(self):
        sources = Path(jitcache.__file__).parent.rglob("*.py")
        calls = [it for path in sources for it in ast.walk(ast.parse(path.read_bytes()))]
        calls = [it for it in calls if isinstance(it, ast.Call) and len(it.args) == 2]
        calls = [it for it in calls if ast.unparse(it.func).lower().endswith("bypass")]
        reasons = {it.args[0].value for it in calls if isinstance(it.args[0], ast.Constant)}
        self.assertIn("custom-code", reasons)
        self.assertLessEqual(reasons, set(_library._declarations()["reasons"]))


class Origins(unittest.TestCase):
    def test_a_function_is_judged_by_all_that_it_holds(self):
        for own in (functional.relu, torch.sin, functools.partial(functional.gelu, approximate="")):
            self.assertIsNone(ORIGIN.foreign(own))
        made = {}
        exec("def function(x): return x", made)
        for foreign in (
            wrapping(functional.relu),
            functools.partial(functional.relu, outcome),
            functools.cache(outcome),
            torch.no_grad()(outcome),
            staticmethod(outcome),
            made["function"],
            mock.Mock(),
            self.test_a_function_is_judged_by_all_that_it_holds,
        ):
            self.assertIsNotNone(ORIGIN.foreign(foreign), foreign)

    def test_only_a_wrapper_that_passes_a_call_on_is_seen_through(self):
        real = torch.sin

        def with_a_setting(*args, **kwargs):
            torch._inductor.config.debug = True
            return real(*args, **kwargs)

        def with_a_mode(*args, **kwargs):
            with torch.no_grad():
                return real(*args, **kwargs)

        def with_other_arguments(*args, **kwargs):
            kwargs.clear()
            return real(*args, **kwargs)

        self.assertIs(_origin.passes_on_to(wrapping(real)), real)
        for other in (with_a_setting, with_a_mode, with_other_arguments):
            self.assertIsNone(_origin.passes_on_to(other), other)
        self.assertIsNone(_origin.passes_on_to(lambda *args, **kwargs: -real(*args, **kwargs)))

    def test_a_survey_sees_each_change_and_its_undoing(self):
        module = sys.modules["surveyed"] = types.ModuleType("surveyed")
        module.sin, module.table, module.LIMIT = torch.sin, {"a": torch.cos}, 1
        survey = Survey(ORIGIN, "surveyed", tables="surveyed", pinned="surveyed")
        clean = survey.check()
        for change, expected in (
            (mock.patch.object(module, "sin", outcome), "modified-framework"),
            (mock.patch.dict(module.table, b=outcome), "modified-framework"),
            (mock.patch.object(module, "sin", torch.cos), None),
            (mock.patch.object(module, "LIMIT", 2), None),
        ):
            with change:
                found = outcome(survey.check)
            self.assertNotEqual(found, clean)
            self.assertEqual(found, expected or found)
            self.assertEqual(survey.check(), clean)


class Torch(unittest.TestCase):
    def test_each_setting_counts_unless_it_is_listed_as_harmless(self):
        before, ignored = settings.configuration(is_traced=True), []
        for name, value, _ in list(settings._values()):
            if isinstance(value, (bool, int, float)):
                module = next(it for it in settings._CONFIGS if name.startswith(f"{it}."))
                other = not value if isinstance(value, bool) else value + 1
                config = sys.modules[f"torch.{module}"]
                with config.patch({name.removeprefix(f"{module}."): other}):
                    if outcome(lambda: settings.configuration(is_traced=True)) == before:
                        ignored.append(name)
        self.assertEqual([it for it in ignored if not settings._HARMLESS.fullmatch(it)], [])
        self.assertLess(len(ignored), 30)

    def test_inputs_that_tracing_tells_apart_differ(self):
        whole, other = torch.ones(8), torch.ones(8)
        cases = [
            [whole[:4], other[:4]],
            [whole[:4], other[4:]],
            [whole[:4], whole[:4]],
            [whole[:4]] * 2,
            [whole[:4], other[::2]],
            [whole, other],
            [whole, whole.detach()],
            [whole, torch.nn.Parameter(other)],
            [whole, other.clone().requires_grad_()],
            [whole, other.double()],
        ]
        texts = set()
        for case in cases:
            mode, values = FakeTensorMode(), keys._Values()
            texts.add(str([values.input(it) for it in [mode.from_tensor(it) for it in case]]))
        self.assertEqual(len(texts), len(cases))

    def test_a_replaced_function_bears_only_on_what_may_call_it(self):
        def check(is_traced, *used):
            return outcome(lambda: Changes(is_traced).check(set(used)))

        self.assertIsNone(check(True, "multi_head_attention_forward"))
        with mock.patch.object(functional, "scaled_dot_product_attention", outcome):
            self.assertEqual(check(True, "multi_head_attention_forward"), "modified-framework")
            self.assertIsNone(check(True, "relu"))
            self.assertIsNone(check(False, "aten::bmm"))
        with mock.patch.object(torch._inductor.scheduler.Scheduler, "can_fuse", outcome):
            self.assertEqual(check(False), "modified-framework")


class Triton(unittest.TestCase):
    def test_each_switch_counts_unless_it_is_listed_as_harmless(self):
        before = facts.settings()
        switches = [it for it in facts._knob_values() if isinstance(it[1], bool)]
        self.assertGreater(len(switches), 15)
        for name, value in switches:
            group, name = name.split(".")
            with getattr(triton.knobs, group).scope():
                setattr(getattr(triton.knobs, group), name, not value)
                self.assertNotEqual(outcome(facts.settings), before, name)


class Jax(unittest.TestCase):
    HLO = """HloModule m, entry_computation_layout={(f32[3]{0})->f32[3]{0}}
ENTRY %main.1 (x.1: f32[3]) -> f32[3] {
  %x.1 = f32[3]{0} parameter(0), metadata={op_name="x}" stack_frame_id=1}
  ROOT %cos.1 = f32[3]{0} cosine(%x.1)
}"""

    def test_an_audit_minds_operations_and_not_names(self):
        for platform in ("cpu", "gpu"):
            cached = audit.stable(self.HLO, platform)
            self.assertEqual(audit.stable(self.HLO.replace("x", "y"), platform), cached)
            self.assertNotEqual(audit.stable(self.HLO.replace("cosine", "sine"), platform), cached)


unittest.main()
