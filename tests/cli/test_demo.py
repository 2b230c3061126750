from tests.project import Project, git


def test_the_demo_rejects_promotes_and_rolls_back_then_stays_to_play_with(tmp_path):
    git(tmp_path, "init", "-q")
    result = Project(tmp_path).json("demo")
    assert [(step["verdict"], step["promoted"]) for step in result["steps"]] == [
        ("rejected", False),
        ("qualified", True),
        ("qualified", True),
    ]
    assert (result["rolled_back"], result["verified"]) == (["routing"], True)
    assert not list((tmp_path / ".git").glob("forge*"))

    demo = Project(result["folder"])
    demo.write({"workflows/routing.toml": 'default = "payment"\n'})
    demo.api().create_candidate("routing", "One queue for all")
    assert demo.api().evaluate().verdict == "rejected"
    assert "not empty" in Project(tmp_path).forge("demo", demo.root, status=2).stderr


def test_the_demo_runs_on_a_live_model(tmp_path, model):
    Project(tmp_path).forge("demo", "--base-url", model.url, "--model", "mock")
    assert {request.body["model"] for request in model.requests} == {"mock"}
