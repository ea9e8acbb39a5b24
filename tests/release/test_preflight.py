"""What would fail at the tag or after it fails first, in a dry run too."""

import pytest

from projects import run


def refusal(project, status=1):
    """Returns the message of a release, which a dry run gives too, and which changed nothing."""
    tags, dry = project.git("tag"), project.release("--dry-run", status=status)
    assert project.release(status=status) == dry
    assert (project.git("tag"), (project.root / "dist").exists()) == (tags, False)
    return dry


def test_a_tag_that_cannot_be_signed(pure):
    pure.start().git("config", "tag.gpgSign", "true")
    pure.git("config", "gpg.program", "false")
    assert "git would not make the tag v1.0" in refusal(pure)


def test_a_tag_that_can_be_signed_is(pure, tmp_path):
    signer = tmp_path / "gpg"
    signer.write_text(
        "#!/bin/sh\ncat > /dev/null; printf '\\n[GNUPG:] SIG_CREATED \\n' >&2\n"
        "printf -- '-----BEGIN PGP SIGNATURE-----\\n\\n-----END PGP SIGNATURE-----\\n'\n"
    )
    signer.chmod(0o755)
    pure.start().git("config", "tag.gpgSign", "true")
    pure.git("config", "gpg.program", signer)
    pure.release()
    assert "PGP SIGNATURE" in pure.git("cat-file", "tag", "v1.0")


def test_a_git_without_a_name(pure, monkeypatch):
    pure.start().git("config", "user.useConfigOnly", "true")
    monkeypatch.delenv("GIT_COMMITTER_EMAIL")
    assert "git would not make the tag v1.0" in refusal(pure)


def test_a_tag_whose_name_git_cannot_have(pure):
    pure.start().git("tag", "v1.0/docs")
    assert "cannot have v1.0 beside the tag v1.0/docs" in refusal(pure)


def test_a_lock_that_a_killed_git_left(pure):
    pure.start().write({".git/refs/tags/v1.0.lock": ""})
    assert "refs/tags/v1.0.lock" in refusal(pure)


def test_a_remote_that_can_be_read_but_not_pushed_to(pure):
    pure.start('remote = "origin"').with_remote()
    pure.git("config", "remote.origin.pushurl", "../gone.git")
    assert "Could not run git push" in refusal(pure)


def test_a_remote_that_is_another_repository_on_github(pure, github):
    remote, fork = pure.start(github.setting).with_remote(), f"{github.url}/web/me/tiny.git"
    pure.git("remote", "set-url", "origin", fork)
    pure.git("config", f"url.{remote.root}.insteadOf", fork)
    assert "The tag would be pushed to me/tiny, not to acme/tiny" in refusal(pure)


@pytest.mark.parametrize(
    ("settings", "status", "message"),
    [
        ("publish = []", 2, "No package has a destination"),
        ('changelog = "NEWS.md"', 2, "NEWS.md"),
        ('index.path = "tasks.py/whl"', 1, "tasks.py is not a folder that can be written to"),
    ],
)
def test_settings_that_would_fail_late(pure, settings, status, message):
    assert message in refusal(pure.start(settings), status)


def test_a_submodule_that_is_not_checked_out(pure, tmp_path):
    run("git", "clone", "-q", pure.start().root, tmp_path / "library")
    pure.git("submodule", "add", "-q", tmp_path / "library", "library")
    pure.commit().git("submodule", "deinit", "-q", "--all")
    assert "git submodule update --init" in refusal(pure, 2)
