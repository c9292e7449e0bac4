import pytest

from fastnmt import InputError
from fastnmt.sweep.plan import BASELINE, read_plan
from tests.support import ROOT


@pytest.fixture
def plan(tmp_path):
    def plan(text, **options):
        (tmp_path / "sweep.toml").write_text(text, "utf-8")
        return read_plan(tmp_path / "sweep.toml", **options)

    return plan


def test_the_papers_sweep_trains_each_model_once():
    plan = read_plan(ROOT / "examples" / "britz.toml")
    models = plan.decodings()
    assert (len(plan.seeds), len(models), sum(map(len, plan.axes.values()))) == (4, 33, 46)
    assert {one.model for name in ("Beam width", "Length penalty") for one in plan.axes[name]} == {
        BASELINE
    }
    assert len(models[BASELINE]) == 9
    assert plan.recipes[plan.axes["Cell"][0].model].resolved["decoder_cell"] == "lstm"
    small = read_plan(ROOT / "examples" / "britz.toml", {"preset": "britz"}, ["Cell"])
    assert len(small.decodings()) == 3


def test_the_forms_of_an_axis(plan, tmp_path):
    found = plan("""
        seeds = [7, 0]
        data.pairs = "text.tsv"
        baseline.dropout = 0.3
        axes.layer_norm = [true, false]
        axes.mixed = { epochs = 2, beam_size = [1], other = { preset = "luong", epochs = 3 } }
    """)
    assert (found.seeds, found.data) == ([7, 0], {"pairs": tmp_path / "text.tsv"})
    assert [(one.label, one.model) for one in found.axes["layer_norm"]] == [
        ("true", "layer_norm=true"),
        ("false", BASELINE),
    ]
    first, second = found.axes["mixed"]
    assert (first.label, first.model, first.decoding.beam_size) == ("beam_size=1", "epochs=2.0", 1)
    recipe = found.recipes[second.model]
    assert (recipe.preset, recipe.settings) == ("luong", {"dropout": 0.3, "epochs": 3})
    assert len(second.model) < 255


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "there is no axis; add one"),
        ("axis.a = [1]", "no key or table 'axis'; there are 'axes'"),
        ("axes = 3", "axes is 3; expected a table"),
        ("axes.beam_size = 3", "axis 'beam_size': it is 3; expected a table"),
        ("axes.beam_size = []", "needs values to try"),
        ("axes.a = { beam_size = 3 }", "needs values to try"),
        ("axes.beam_size = [1, 1]", "1 is there twice"),
        ("axes.a = { beam_size = [1], epochs = [1] }", "give each an axis"),
        ("axes.beam = [1]", "no setting 'beam'; the nearest is"),
        ("axes.a.b = { encoder_cel = 'lstm' }", "axis 'a', 'b': there is no setting 'encoder_cel'"),
        ("axes.a.b = { epochs = [1, 2] }", "expected a single value"),
        ("axes.beam_size = [5, 257]", "'257': beam_size is 257"),
        ("axes.beam_size = [1.5]", "expected an integer"),
        ("axes.a = { gnmt = true, length_penalty = [-1] }", "length_penalty is -1"),
        ("axes.attention = ['none']", "needs a context"),
        ("axes.a = { preset = 'rnnenc', replace_unk = [true] }", "needs attention"),
        ("axes.preset = ['lm']", "language model"),
        ("axes.seed = [1, 2]", "seed is set by `seeds`"),
        ("axes.epochs = [1]\nbaseline.minutes = 5", "[baseline]: minutes would make"),
        ("axes.epochs = [1]\nbaseline.seeds = 5", "belongs at the top"),
        ("axes.epochs = [1]\ndata.sorce = 'a'", "no [data] key 'sorce'; there are 'source'"),
        ("axes.epochs = [1]\ndata.source = 1", "expected a string"),
        *[
            (f"axes.epochs = [1]\nseeds = {seeds}", "seeds is")
            for seeds in ("0", "true", "[1, 1]", "[-1]", "[[1]]", "1_000_000_000_000")
        ],
        ("axes.epochs = [1", "not valid TOML"),
    ],
)
def test_a_bad_file_is_refused(plan, text, message):
    with pytest.raises(InputError, match=r"sweep\.toml") as raised:
        plan(text)
    assert message in str(raised.value)


def test_an_unknown_axis_is_refused(plan):
    with pytest.raises(InputError, match="no axis 'Epochs'; there are 'epochs'"):
        plan("axes.epochs = [1]", only=["Epochs"])
