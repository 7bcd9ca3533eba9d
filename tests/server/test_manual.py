from evalmesh.store import open_store
from tests.docs import ROOT, run_page
from tests.server.running import TOKEN, serving_store


def test_the_examples_run_against_a_server(tmp_path):
    with open_store(f"sqlite:///{tmp_path / 'team.db'}") as store, serving_store(store, TOKEN) as url:
        environment = {"EVALMESH_URL": url, "EVALMESH_TOKEN": TOKEN, "no_proxy": "127.0.0.1"}
        run_page(ROOT / "docs" / "server.md", tmp_path, environment)
        assert store.run("greeting").summary.metrics[0].passed == 1
    assert "Lyon" in (tmp_path / "report.html").read_text("utf-8")
