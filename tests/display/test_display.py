"""Listings, graphs, explanations and pictures: what they hold, and that text stays text."""

import json
import re
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

import pir
from pir.dialects import builtin, pd_op

needs_dot = pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
AWKWARD = '<b>权重</b> &amp; "q" \\N \\'


def root(a):
    def step(x):
        return (pir.cond(x > 9, lambda: x / 3, lambda: (x + a / x) / 2),)

    return pir.while_loop(lambda x: abs(x * x - a) > 1e-12, step, (a,))[0]


@pytest.fixture(scope="module")
def program():
    return pir.trace(pir.grad(root), 4.0)


def chain(x, length):
    for _ in [None] * length:
        x = pir.sin(x)
    return x


def tree_of(thing):
    """The markup is strict enough to be read as XML, but for the CSS."""
    return ElementTree.fromstring(re.sub("<style>.*?</style>", "", thing._repr_html_()))


def lines_in(tree):
    return ["".join(code.itertext()) for code in tree.iter("code")]


def with_class(tree, name):
    return [node for node in tree.iter() if name in node.get("class", "").split()]


def test_a_listing_is_the_text_with_folds_and_sources(program):
    tree, text = tree_of(program), str(program)
    assert lines_in(tree) == text.splitlines()
    assert len(tree.findall(".//details")) == 1 + sum(bool(op.regions) for op in program.walk())
    sources = {"".join(node.itertext()) for node in with_class(tree, "source")}
    line = root.__code__.co_firstlineno + 2
    assert any(x.startswith(f"test_display.py:{line} return (pir.cond(") for x in sources)
    marked = "\n".join(line for row in with_class(tree, "backward") for line in lines_in(row))
    assert marked.count("_grad(") == text.count("_grad(") > 0 and "pd_op.abs" not in marked
    assert not re.search(r"<script|https?:|url\(|@import", program._repr_html_())


def test_hovering_lights_one_definition_and_all_its_uses(program):
    html, tree = program._repr_html_(), tree_of(program)
    values = with_class(tree, "value")
    assert [node.text for node in values] == re.findall(r"%\w+", str(program))
    for name in {node.text for node in values}:
        (number,) = {node.get("class").split()[1] for node in values if node.text == name}
        assert {node.text for node in with_class(tree, number)} == {name}
        assert ["defined" in x.get("class") for x in with_class(tree, number)].count(True) == 1
        assert f":has(.{number}:hover) .{number}" in html


def test_a_long_program_is_shortened_with_its_regions_whole(capsys):
    def long(x):
        def body(i, x):
            return (pir.cond(i > 0, lambda: chain(x, 700), lambda: chain(x, 700)),)

        return pir.fori_loop(0, 2, body, pir.fori_loop(0, 2, body, (x,)))

    program = pir.trace(long, 1.0)
    lines = lines_in(tree_of(program))
    (hidden,) = re.findall(r"// ([\d,]+) more ops", "\n".join(lines))
    shown = sum(bool(re.search(r"\b(pd_op|cf)\.", line)) for line in lines)
    assert len(lines) < 420 and shown + int(hidden.replace(",", "")) == len(list(program.walk()))
    assert "".join(lines).count("{") == "".join(lines).count("}")
    pir.show(program, limit=None)
    assert str(pir.parse(capsys.readouterr().out)) == str(program)


def test_an_unfinished_program_can_be_looked_at():
    program = pir.Program()
    with pir.Builder(program.block):
        pd_op.if_(pd_op.while_(True, [True]).results[0])
    assert lines_in(tree_of(program)) == str(program).splitlines()
    assert "cluster" in pir.graph(program).dot


def test_a_terminal_gets_colours_and_a_pipe_does_not(program, capsys, monkeypatch):
    pir.show(program)
    plain = capsys.readouterr().out
    assert "\x1b" not in plain and "// test_display.py:" in plain
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.delenv("NO_COLOR", raising=False)
    pir.show(program)
    coloured = capsys.readouterr().out
    assert coloured != plain == re.sub(r"\x1b\[[\d;]*m", "", coloured)


@pytest.fixture
def awkward():
    program = pir.Program()
    source = "pd_op.fetch(pir.exp(weights), AWKWARD)"
    with pir.Builder(program.block):
        weights = builtin.parameter(AWKWARD, np.ones(3))
        exec(compile(source, "<i>\x1b&lt;\\N.py", "exec"), globals(), {"weights": weights})
    return program


def test_users_text_stays_text_in_html(awkward):
    scope = pir.compile(awkward, native=False).scope
    for thing in (
        awkward,
        scope,
        pir.explain(awkward),
        pir.profile(awkward),
        pir.memory_report(awkward),
    ):
        assert not {"b", "i"} & {node.tag for node in tree_of(thing).iter()}
    assert lines_in(tree_of(awkward)) == str(awkward).splitlines()
    assert AWKWARD in "".join(tree_of(scope).itertext())
    assert "<i>\\x1b&lt;\\N.py:1" in "".join(tree_of(awkward).itertext())


@needs_dot
def test_users_text_stays_text_in_svg(awkward):
    tree = ElementTree.fromstring(pir.graph(awkward).svg())
    assert f"fetch {AWKWARD}" in {node.text for node in tree.iter()}
    tooltips = {
        x for node in tree.iter() for key, x in node.attrib.items() if key.endswith("title")
    }
    assert "<i>\u29f5x1b&lt;\u29f5N.py:1 " in tooltips


def test_a_loaded_program_cannot_show_a_file(tmp_path):
    (secret := tmp_path / "notes.txt").write_text("private\n")
    program = pir.parse(f'debug.print() {{text = ""}} loc("{secret}":1:0)')
    assert "notes.txt:1" in program._repr_html_() and "private" not in program._repr_html_()


@needs_dot
def test_a_graph_nests_regions_and_joins_push_to_pop(program, tmp_path):
    pir.graph(program).save(tmp_path / "graph.dot")
    laid_out = subprocess.run(["dot", "-Tjson0", tmp_path / "graph.dot"], capture_output=True)
    found = json.loads(laid_out.stdout)
    things = {thing["_gvid"]: thing for thing in found["objects"]}
    label = lambda number: things[number]["label"].split("\\n")[0]
    tapes = [edge for edge in found["edges"] if edge.get("style") == "dashed"]
    assert [(label(e["tail"]), label(e["head"])) for e in tapes] == [
        ("tuple_push", "tuple_pop")
    ] * 2
    loops = {k for k in things if label(k) == "while"}
    forward, backward = (x for x in things.values() if loops.intersection(x.get("nodes", ())))
    assert forward["color"] != backward["color"]
    assert all(e["tail"] in forward["nodes"] and e["head"] in backward["nodes"] for e in tapes)
    (branch,) = forward["subgraphs"]
    assert list(map(label, things[branch]["subgraphs"])) == ["then", "else"]
    pir.graph(pir.compile(program, native=False).kernel_program()).save(tmp_path / "graph.png")
    assert (tmp_path / "graph.png").read_bytes().startswith(b"\x89PNG")


def test_a_large_graph_has_a_node_for_each_line_or_is_refused():
    program = pir.trace(lambda x: chain(x, 1000), 1.0)
    assert "x = pir.sin(x)\\n1000 ops" in pir.graph(program).dot
    with pytest.raises(pir.Error, match="1,002 nodes"):
        pir.graph(program, detail="op").svg()


def test_a_large_loop_has_a_node_for_each_block():
    def long(x):
        return pir.fori_loop(0, 2, lambda i, x: (pir.cos(chain(x, 200)),), (x,))[0]

    assert re.search(r"pir.sin\(x\)\\nreturn pir.fori_loop.*\\n203 ops", pir.graph(long, 1.0).dot)


def test_without_graphviz_the_message_says_how_to_get_it(program, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(pir.Error, match="apt install graphviz"):
        pir.graph(program).svg()
    assert "apt install graphviz" in pir.graph(program)._repr_html_()


def test_explain_goes_from_the_trace_to_machine_code(program):
    found = pir.explain(pir.grad(root), 4.0)
    assert found[0].text == str(program)
    assert str(pir.parse(found[-1].text)) == str(pir.compile(program).kernel_program())
    for stage in found.stages[1:]:
        for mark, side in (("+", stage.previous), ("-", stage)):
            kept = [line.text.strip() for each, line in stage.marked if each != mark]
            assert kept == [line.strip() for line in side.text.splitlines()]
    (region,) = found.regions
    assert "fdiv" in region.llvm and "div" in region.assembly and "fdiv" in str(found)
    assert "assembly" in found._repr_html_() and "native region 0" in repr(found)
    with pytest.raises(pir.Error, match="use one of program, specialise"):
        found["nonsense"]


@pytest.mark.parametrize("length", [3, 1000])
def test_a_diff_holds_only_what_the_pass_changed(length):
    def twice(x):
        return chain(pir.exp(x) + pir.exp(x), length)

    found = pir.explain(pir.jit(twice, native=False), np.ones(2))
    assert [line for line in found["cse"].diff.splitlines() if line[0] != " "] == [
        "-  %1 = pd_op.exp(%x) : tensor<2xf64>",
        "-  %x_1 = pd_op.add(%0, %1) : tensor<2xf64>",
        "+  %x_1 = pd_op.add(%0, %0) : tensor<2xf64>",
    ]
    assert not found["specialise"].diff and not found.regions


def test_explain_takes_dynamic_sizes_from_the_feed():
    program = pir.Program()
    with pir.Builder(program.block):
        pd_op.fetch(pir.exp(pd_op.data("x", [-1])), "y")
    assert "tensor<?xf32>" in str(pir.explain(program)["specialise"].text)
    assert len(pir.explain(program).regions) == 1
    assert "tensor<5xf32>" in pir.explain(program, {"x": np.ones(5, "f")})["specialise"].diff


def test_the_memory_picture_has_a_bar_for_each_tenancy():
    report = pir.memory_report(pir.trace(lambda x: pir.tanh(pir.exp(x) @ x) @ x, np.ones((9, 9))))
    rows = [with_class(row, "bar") for row in with_class(tree_of(report), "buffer")]
    assert [[bar.text for bar in bars] for bars in rows] == [["%0", "%3"], ["%1 %2"]]
    (a, width), (b, rest) = (map(float, re.findall(r"[\d.]+", x.get("style"))) for x in rows[0])
    assert 0 <= a < a + width <= b < b + rest <= 100.01


def test_reports_show_as_tables():
    report = pir.PassManager("cse,dce").run(pir.trace(root, 4.0))
    assert [row[0].text.strip() for row in tree_of(report).iter("tr")] == ["pass", "cse", "dce"]
    assert "and 60 more" in pir.Scope({f"w{k}": 1.0 for k in range(100)})._repr_html_()
    assert "Scope of 0 B" in pir.Scope()._repr_html_()


def test_importing_pir_loads_no_library_for_display():
    code = "import sys, pir; print({'pygments', 'tabulate', 'graphviz'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_the_memory_report_of_a_long_program_is_shortened(capsys):
    def chain(x):
        for _ in [None] * 300:
            x = x @ x
        return x

    report = pir.memory_report(pir.trace(chain, np.ones((4, 4))))
    assert sum(map(len, report.live_ranges)) == 300
    assert 20 < report._repr_html_().count('class="bar') <= 40 * len(report.pool)
    pir.show(report)
    shown = capsys.readouterr().out
    assert max(map(len, shown.splitlines())) == 200 and "peak after" in shown
    pir.show(report, limit=None)
    assert capsys.readouterr().out == f"{report}\n"
