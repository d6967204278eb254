from kubejoin.host.kubelet_binary import ask_version_early, version


def install(folder, monkeypatch, script):
    (kubelet := folder / "kubelet").write_text(f"#!/bin/sh\n{script}\n")
    kubelet.chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:/usr/bin:/bin")
    return str(kubelet)


def test_an_early_answer_is_used_once(tmp_path, monkeypatch):
    kubelet = install(tmp_path, monkeypatch, f"echo >> {tmp_path}/runs; wc -l < {tmp_path}/runs")
    ask_version_early()
    assert [version(kubelet, 30).output.strip() for _ in range(2)] == ["1", "2"]


def test_an_early_question_keeps_to_the_callers_time_limit(tmp_path, monkeypatch):
    kubelet = install(tmp_path, monkeypatch, "exec sleep 1")
    ask_version_early()
    assert version(kubelet, 0).words() == ["it did not end within 0.0 s"]
