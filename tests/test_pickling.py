import copy
import multiprocessing
import pickle

import pytest

import fastnmt
from tests.text_models import save_text_model

LINES = ["I like dogs.", "", "Where is the station?"]


class Tagged(fastnmt.Translator):
    def __init__(self, tags):
        super().__init__()
        self.tags = tags


def test_a_pickle_is_small_and_names_no_installation():
    translator = fastnmt.Translator(precision="fp32", threads=1)
    data = pickle.dumps(translator)
    assert len(data) < 300
    assert str(translator.path).encode() not in data
    first, second = pickle.loads(data), pickle.loads(data)
    assert first.translate(LINES, n_best=2) == translator.translate(LINES, n_best=2)
    assert repr(first) == repr(translator)
    assert repr(second) == "<Translator, not loaded yet>"
    assert second.engine is first.engine
    assert second.about is not first.about
    assert len(pickle.dumps(first)) == len(data)
    assert not hasattr(pickle.loads(data), "absent")


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_pool(method, tmp_path):
    translator = fastnmt.Translator(threads=1)
    save_text_model(path := tmp_path / "model.safetensors")
    orphan = fastnmt.Translator(path)
    path.unlink()
    with multiprocessing.get_context(method).Pool(2) as pool:
        assert pool.map_async(translator.translate, LINES).get(60) == translator.translate(LINES)
        with pytest.raises(fastnmt.ModelError, match=r"model\.safetensors: No such file"):
            pool.map_async(orphan.translate, LINES).get(60)
    assert copy.deepcopy(orphan).translate(LINES) == copy.copy(orphan).translate(LINES)


def test_relative_paths_an_ensemble_and_a_file_that_changed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "deep/down").mkdir(parents=True)
    (tmp_path / "link").symlink_to("deep/down")
    for seed, name in enumerate("ab"):
        save_text_model(tmp_path / name, "lm", seed=seed)
    ensemble, one = fastnmt.LanguageModel(["link/../../a", "b"]), fastnmt.LanguageModel("a")
    monkeypatch.chdir("/")
    assert pickle.loads(pickle.dumps(ensemble)).score(LINES) == ensemble.score(LINES)
    (tmp_path / "b").replace(tmp_path / "a")
    with pytest.raises(fastnmt.ModelError, match="a is no longer the model that was pickled"):
        pickle.loads(pickle.dumps(one)).score(LINES)


def test_a_subclass_keeps_its_own_attributes():
    translator = Tagged(["mine"])
    for other in pickle.loads(pickle.dumps(translator)), copy.deepcopy(translator):
        assert other.translate(LINES) == translator.translate(LINES)
        assert other.tags == translator.tags
        assert other.tags is not translator.tags
