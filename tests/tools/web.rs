use serde_json::{Value, json};
use tidecode_exec::network::is_public;

use super::*;
use crate::workspace::saved_output::saved_path;

#[test]
fn only_public_addresses_count_as_public() {
    let check = |addresses: &str, expected| {
        for address in addresses.split_whitespace() {
            assert_eq!(is_public(address.parse().unwrap()), expected, "{address}");
        }
    };
    check(
        "0.0.0.0 10.255.255.255 100.64.0.1 100.127.255.255 127.9.9.9 169.254.1.1 172.16.0.0 172.31.255.255 192.0.0.8
         192.168.1.1 198.19.0.1 224.0.0.1 255.255.255.255 :: ::1 ::127.0.0.1 ::ffff:127.0.0.1 ::ffff:10.0.0.1 fc00::1
         fd12::1 fe80::1 fec0::1 ff02::1 64:ff9b::a00:1 64:ff9b:1::1 2002:7f00:1:: 2001::1 2001:db8::1",
        false,
    );
    check(
        "1.1.1.1 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 172.15.255.255 172.32.0.0 223.255.255.255
         2606:4700::1 2001:4860::1 ::ffff:1.1.1.1 64:ff9b::101:101",
        true,
    );
}

/// A web site of this test's own.
fn site(pages: impl IntoIterator<Item = (&'static str, Reply)>) -> ScriptedModel {
    let site = ScriptedModel::replies([]);
    pages.into_iter().for_each(|(path, reply)| site.route(path, reply));
    site
}

fn redirect(location: &str) -> Reply {
    Reply::status(302, "").header("location", location)
}

fn port(site: &ScriptedModel) -> String {
    site.url().rsplit(':').next().unwrap().to_owned()
}

#[test]
fn webfetch_refuses_this_machine_however_it_is_reached() {
    let inner = site([("/", Reply::status(200, "private"))]);
    let by_name = format!("http://localhost:{}/", port(&inner));
    let outer = site([("/ip", redirect(&inner.url())), ("/name", redirect(&by_name))]);
    let agent = Agent::with(json!({ "webfetch": { "private_hosts": [format!("127.0.0.1:{}", port(&outer))] } }));
    let hosts = ["127.0.0.1", "localhost", "LOCALHOST.", "127.1", "0x7f000001", "[::ffff:127.0.0.1]"];
    let direct = hosts.map(|host| format!("http://{host}:{}/", port(&inner)));
    for url in direct.into_iter().chain(["ip", "name"].map(|path| format!("{}/{path}", outer.url()))) {
        assert_contains(&agent.call("webfetch", json!({ "url": url })), "not a public address");
    }
    assert_eq!((inner.other_requests().len(), outer.other_requests().len()), (0, 2));
    let file = format!("file://{}", agent.write("a", "").display());
    assert_contains(&agent.call("webfetch", json!({ "url": file })), "only http and https");
}

#[test]
fn webfetch_converts_pages_and_keeps_its_limits() {
    let html = "<script>hidden()</script><h1>Caf&eacute;</h1><p>See <a href='/x'>this</a>.</p>";
    let site = site([
        ("/page", Reply::status(200, html).header("content-type", "text/html; charset=UTF-8")),
        ("/moved", redirect("page")),
        ("/loop", redirect("/loop")),
        ("/big", Reply::status(200, "x".repeat(6 << 20))),
        ("/binary", Reply::status(200, "\0\0")),
    ]);
    let elsewhere = format!("http://localhost:{}/page", port(&site));
    site.route("/away", redirect(&elsewhere));
    let agent = Agent::with(json!({ "webfetch": { "private_hosts": ["127.0.0.1", "localhost"] } }));
    let fetch =
        |path, format| agent.call("webfetch", json!({ "url": format!("{}{path}", site.url()), "format": format }));
    assert_eq!(fetch("/moved", None), "# Café\n\nSee [this](/x).");
    assert_eq!(fetch("/page", Some("text")), "Café\n\nSee this.");
    assert_eq!(fetch("/page", Some("html")), html);
    assert_contains(&fetch("/away", None), &format!("fetch {elsewhere} to go on"));
    for (path, error) in [("/loop", "10 redirects"), ("/big", "limit"), ("/binary", "not text"), ("/none", "HTTP 404")]
    {
        assert_contains(&fetch(path, None), error);
    }
}

#[test]
fn a_long_page_gives_an_excerpt_and_can_be_searched() {
    let page: String = (1..=5000).map(|number| format!("line {number}\n")).collect();
    let site = site([("/", Reply::status(200, page).header("content-type", "text/plain"))]);
    let agent = Agent::with(json!({ "webfetch": { "private_hosts": ["127.0.0.1"] } }));
    let result = agent.call("webfetch", json!({ "url": site.url() }));
    assert_contains(&result, "line 20\n[lines 21 to 4940 of 5000 cut");
    let path = saved_path(&result);
    assert_eq!(agent.call("grep", json!({ "pattern": " 2500$", "path": path })), format!("{path}:2500:line 2500\n"));
}

#[test]
fn websearch_speaks_to_each_provider() {
    let hits = |field: &str| {
        json!([{ "url": "https://elsewhere.example/", "title": "No" },
               { "url": "https://docs.a.example/x", "title": "Title", field: "the\n text" }])
    };
    let sites = "q=tides+%26+ebb+site%3Aa.example";
    let cases = [
        (
            "exa",
            "/search",
            json!({ "results": hits("text") }),
            ("x-api-key", Some("k3y")),
            json!({
            "query": "tides & ebb", "numResults": 5, "contents": { "text": { "maxCharacters": 1500 } },
            "includeDomains": ["a.example"] }),
        ),
        (
            "tavily",
            "/search",
            json!({ "results": hits("content") }),
            ("authorization", Some("Bearer k3y")),
            json!({ "query": "tides & ebb", "max_results": 5, "include_domains": ["a.example"] }),
        ),
        (
            "brave",
            "/res/v1/web/search",
            json!({ "web": { "results": hits("description") } }),
            ("x-subscription-token", Some("k3y")),
            json!(format!("{sites}&count=5&text_decorations=false")),
        ),
        (
            "searxng",
            "/search",
            json!({ "results": hits("content") }),
            ("authorization", None),
            json!(format!("{sites}&format=json")),
        ),
    ];
    let agent = Agent::new();
    assert!(!agent.offered().contains(&"websearch".to_owned()));
    for (provider, path, reply, (header, key), sent) in cases {
        let site = site([(path, Reply::json(reply))]);
        let search = || agent.call("websearch", json!({ "query": "tides & ebb", "domains": ["A.example"] }));
        agent.run(&["--attach", "settings", "web-search", "select", provider, "--base-url", &site.url()]).success();
        if key.is_some() {
            assert_contains(&search(), &format!("set-key {provider}"));
            agent.run_with_stdin(&["--attach", "settings", "web-search", "set-key", provider], "k3y\r\n").success();
        }
        assert_eq!(search(), "Title\nhttps://docs.a.example/x\nthe text");
        let request = &site.other_requests()[0];
        assert_eq!(request.header(header), key);
        assert_eq!(if request.method == "GET" { json!(request.query) } else { request.json().clone() }, sent);

        site.route(path, Reply::status(403, "k3y is wrong"));
        assert_contains(&search(), if key.is_some() { "set-key" } else { "search.formats" });
    }
    assert!(!agent.model.requests().iter().any(|request| request.contains("k3y")));
}

#[test]
fn settings_select_a_search_provider_and_keep_its_key() {
    let mut sandbox = Sandbox::bare();
    sandbox.set_env("EXA_KEY", "k3y-of-exa").remove_env("TIDECODE_KEYCHAIN_MOCK");
    let settings = |args: &[&str]| -> Value {
        let output = sandbox.run(&[&["settings"], args, &["--output-format", "json"]].concat());
        assert!(!output.success().contains("k3y") && !output.stderr.contains("k3y"));
        output.json()
    };
    let config = |has_key| json!({ "provider": "exa", "timeout_ms": 20000, "available": has_key, "has_credential": has_key, "mode": "provider" });
    let mut keyless = config(false);
    keyless["unavailable_reason"] = json!("it has no key");
    assert_eq!(settings(&["web-search", "select", "exa"]), keyless);
    assert_eq!(settings(&["web-search", "set-key", "exa", "--from-env", "EXA_KEY"])["has_credential"], true);
    let shown = settings(&["show"]);
    assert_eq!(shown["web_search"]["config"], config(true));
    assert_eq!(
        shown["web_search"]["credentials"]["credentials"][0],
        json!({ "provider": "exa", "has_credential": true })
    );
    assert_contains(sandbox.run(&["settings", "show"]).success(), "exa");
    assert_eq!(settings(&["web-search", "remove-key", "exa"]), json!({ "provider": "exa", "has_credential": false }));
    assert_eq!(settings(&["web-search", "select", "off"]).get("provider"), None);

    assert_contains(sandbox.run(&["settings", "web-search", "select", "bing"]).failure(), "exa, tavily");
    assert_contains(sandbox.run(&["settings", "web-search", "select", "searxng"]).failure(), "--base-url");
    assert_contains(sandbox.run_with_stdin(&["settings", "web-search", "set-key", "searxng"], "k").failure(), "no key");
}

#[test]
fn webfetch_survives_deep_nesting_and_does_not_pad_tables() {
    let page = |html: String| Reply::status(200, html).header("content-type", "text/html");
    let (wide, rows) = ("w".repeat(10_000), "<tr><td>cell".repeat(100));
    let site = site([
        ("/too-deep", page("<span>".repeat(5_000) + "bottom")),
        ("/spans", page("<b>".repeat(195) + "bottom")),
        ("/lists", page("<ol><li>".repeat(97) + "bottom")),
        ("/tables", page("<table><tr><td>".repeat(48) + "bottom")),
        ("/wide", page(format!("<table><tr><th>{wide}{rows}</table>"))),
    ]);
    let agent = Agent::with(json!({ "webfetch": { "private_hosts": ["127.0.0.1"] } }));
    let fetch =
        |path, format| agent.call("webfetch", json!({ "url": format!("{}{path}", site.url()), "format": format }));
    assert_contains(&fetch("/too-deep", "markdown"), "fetch it with format html");
    for path in ["/spans", "/lists", "/tables"] {
        assert_contains(&fetch(path, "markdown"), "bottom");
        assert_contains(&fetch(path, "text"), "bottom");
    }
    assert_eq!(fetch("/wide", "markdown").matches("cell").count(), 100);
}

#[test]
fn a_page_is_read_in_the_encoding_that_it_names_unless_its_header_names_one() {
    // These bytes are `é` in UTF-8.
    let page = |head: &str, kind| Reply::status(200, format!("{head}<p>é</p>")).header("content-type", kind);
    let site = site([
        ("/meta", page("<!-- <meta charset=koi8-r> --><META Charset='Windows-1252'>", "text/html")),
        ("/equiv", page(r#"<meta http-equiv="Content-Type" content="text/html; charset=iso-8859-1">"#, "text/html")),
        ("/header", page("<meta charset=windows-1252>", "text/html; charset=utf-8")),
        ("/wide", page("<meta charset=utf-16>", "text/html")),
    ]);
    let agent = Agent::with(json!({ "webfetch": { "private_hosts": ["127.0.0.1"] } }));
    for (path, text) in [("/meta", "Ã©"), ("/equiv", "Ã©"), ("/header", "é"), ("/wide", "é")] {
        assert_eq!(agent.call("webfetch", json!({ "url": format!("{}{path}", site.url()) })), text, "{path}");
    }
}
