import os

from dome_detr_d2.io.files import atomic_write, list_files, partial_path


def test_two_writers_of_one_file_do_not_mix(tmp_path):
    with atomic_write(path := tmp_path / "a.json") as first:
        first.write(b"the first, which ends last")
        first.flush()
        with atomic_write(path) as second:
            second.write(b"the second")
        assert path.read_bytes() == b"the second"
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"the first, which ends last"]


def test_what_a_killed_writer_left_does_not_pile_up(tmp_path):
    partial_path(path := tmp_path / "a.json").write_text("half of something longer")
    with atomic_write(path) as file:
        file.write(b"new")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"new"]


def test_the_walk_follows_links_never_loops_and_names_what_it_cannot_follow(tmp_path, monkeypatch):
    for name in "in/z.png", "in/closed/c.png", "a/a.png", "b/b.png":
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    links = {"in/a": "a", "a/b": "b", "b/a": "a", "in/up": ".", "in/gone": "nowhere", "in/self": "in/self"}
    for link, target in links.items():
        (tmp_path / link).symlink_to(tmp_path / target)
    scandir = os.scandir

    def guarded(path):  # Permissions do not stop root.
        if path.name == "closed":
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    reports = []
    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", guarded)
        assert list(map(str, list_files(tmp_path / "in", reports.append))) == ["z.png", "a/a.png", "a/b/b.png"]
    assert [name in report for name, report in zip(["in/gone", "in/self", "in/closed"], reports, strict=True)] == [
        True
    ] * 3
