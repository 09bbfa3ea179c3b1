from bagwise import make_model
from bagwise.models import MODELS


def test_every_model_is_listed_with_its_source_and_settings(cli):
    status, printed, _ = cli("models")
    assert status == 0
    for name, entry in MODELS.items():
        assert any(
            line.startswith(f"{name} ") and entry.source in line for line in printed.split("\n")
        )
        assert all(f" {setting}=" in printed for setting in make_model(name).get_params())


def test_one_model_is_explained(cli):
    printed = " ".join(cli("models", "mil-forest")[1].split())
    assert "trees=50 The number of trees." in printed
    assert "The fitted value is `zeta_`." in printed
    assert cli("models", "forest")[0] == 2
