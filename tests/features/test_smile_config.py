from benchtool.features.smile_config import extract_components


def test_only_dependencies_of_the_level_are_kept(tmp_path):
    (tmp_path / "core.inc").write_text(
        "[pitch:cPitch]\nreader.dmLevel=wave\nwriter.dmLevel=f0\n; reader.dmLevel=energy\n\\{\\cm[buffer]}\n"
        "[energy:cEnergy]\nreader.dmLevel=wave\nwriter.dmLevel=energy\n"
        "[frames:cFramer]\nreader.dmLevel=wave\nwriter.dmLevel=frames\n"
    )
    (tmp_path / "main.conf").write_text(
        "\\{core.inc}\n"
        "[join:cConcat]\nreader.dmLevel = wave;frames\nF0reader.dmLevel = f0\nwriter.dmLevel = lld\n"
        "[mean:cFunctionals]\nreader.dmLevel = lld;energy\nwriter.dmLevel = func\n"
    )
    lines = extract_components(tmp_path / "main.conf", "lld").splitlines()
    assert [line for line in lines if line.startswith("instance")] == [
        "instance[pitch].type = cPitch",
        "instance[frames].type = cFramer",
        "instance[join].type = cConcat",
    ]
    assert "\\{\\cm[buffer]}" in lines
