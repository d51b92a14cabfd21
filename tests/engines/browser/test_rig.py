def test_console_errors_and_outside_requests_are_noticed(page, faults, tmp_path):
    file = tmp_path / "page.html"
    file.write_text("<img src='http://outside.invalid/a.png'><script>missing()</script>")
    page.route("http://outside.invalid/*", lambda route: route.abort())
    page.goto(file.as_uri())
    page.evaluate("console.error('broken')")
    assert {fault.split(":")[0] for fault in faults} == {"outside request", "script", "console"}
    faults.clear()
