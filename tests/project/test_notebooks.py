"""The example notebooks run in a real kernel, and show what their text says."""

import nbclient
import nbformat
import pytest

from tests.support.paths import ROOT

SHOWN = {
    "1_loop_by_hand": ["{'y': array(256.), 'slope': array(1024.)}", "In[7]:3: pd_op.fetch"],
    "2_lynx_and_hare": ["a = 0.540, b = 0.0272, c = 0.796", "loss = 2.019", "<Figure", "gave -inf"],
    "3_op_pattern_and_pass": ["my.soft_maximum(%x, %y)", "1.00031326e+03", "native region 0"],
    "4_paddle_model": ["matches Paddle: True", "the loss falls from 0.77 to 0.30"],
}


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs(path, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    for name in (
        "IPYTHONDIR",
        "JUPYTER_DATA_DIR",
    ):  # so that no setting or kernel of the user's counts
        monkeypatch.setenv(name, str(tmp_path))
    notebook = nbformat.read(path, 4)
    assert not any(cell.get("outputs") for cell in notebook.cells), "commit it without outputs"
    nbclient.execute(notebook, cwd=str(path.parent), timeout=120)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    text = "\n".join(x.get("text") or x["data"]["text/plain"] for x in outputs)
    assert [expected for expected in SHOWN[path.stem] if expected not in text] == []
    assert any('class="pir"' in x.get("data", {}).get("text/html", "") for x in outputs)
    assert not any(x.get("name") == "stderr" and "Warning" in x["text"] for x in outputs)
