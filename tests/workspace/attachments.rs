//! Images and documents that a user attaches.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::{Chat, obedient};
use crate::support::{Method, Reply, Sandbox, assert_contains};

const PNG: &str = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNkYPhfDwAChwGA60e6kgAAAABJRU5ErkJggg==";

fn png() -> Vec<u8> {
    BASE64_STANDARD.decode(PNG).unwrap()
}

/// A PDF of one page with these drawing commands.
fn pdf(page: &str) -> Vec<u8> {
    let objects = [
        "<</Type/Catalog/Pages 2 0 R>>".to_owned(),
        "<</Type/Pages/Kids[3 0 R]/Count 1>>".into(),
        "<</Type/Page/Parent 2 0 R/MediaBox[0 0 612 792]/Contents 4 0 R/Resources<</Font<</F1 5 0 R>>>>>>".into(),
        format!("<</Length {}>>\nstream\n{page}\nendstream", page.len()),
        "<</Type/Font/Subtype/Type1/BaseFont/Helvetica/Encoding/WinAnsiEncoding>>".into(),
    ];
    let (mut file, mut table) = ("%PDF-1.4\n".to_owned(), "xref\n0 6\n0000000000 65535 f \n".to_owned());
    for (number, object) in (1..).zip(objects) {
        table += &format!("{:010} 00000 n \n", file.len());
        file += &format!("{number} 0 obj\n{object}\nendobj\n");
    }
    format!("{file}{table}trailer\n<</Size 6/Root 1 0 R>>\nstartxref\n{}\n%%EOF\n", file.len()).into()
}

#[test]
fn the_model_sees_images_and_reads_documents() {
    let sandbox = Sandbox::script(|request| {
        let prompt = request.prompt();
        match prompt.split('"').filter(|word| word.starts_with("attachment:")).nth(request.results().len()) {
            Some(path) => Reply::call("read", json!({ "file_path": path })),
            None => Reply::text("Read."),
        }
    });
    let utf16: Vec<u8> = "\u{feff}naïve\r\nsecond".encode_utf16().flat_map(u16::to_le_bytes).collect();
    sandbox.write("picture.txt", png());
    sandbox.write("contract", pdf("BT /F1 12 Tf 72 700 Td (The fee is 42 crowns.) Tj ET"));
    sandbox.write("notes.TXT", utf16);
    sandbox.write("long.json", format!("{}the end", "x".repeat(2000)));
    let files = ["picture.txt", "contract", "notes.TXT", "long.json"].map(|name| ["--file", name]).concat();
    sandbox.run(&[&["run", "Look."], &files[..]].concat()).success();
    assert!(sandbox.model.request(0).contains(&format!("data:image/png;base64,{PNG}")));
    let read = sandbox.model.request(3).results();
    assert_eq!(read[..2], ["1→[page 1]\nThe fee is 42 crowns.\n", "1→naïve\nsecond\n"]);
    assert_contains(&read[2], "\nthe end");
}

#[test]
fn the_next_turn_takes_what_was_attached_unless_it_cites_others() {
    let sandbox = obedient();
    let server = sandbox.serve();
    let chat = Chat::new(&server);
    let attach = |name: &str| {
        sandbox.write(name, name);
        sandbox.run(&["attach", &chat.id, name, "--attach"]).success().trim().to_owned()
    };
    let (first, second) = (attach("first.md"), attach("second.md"));
    let cite = |id: &str| json!({ "parts": [{ "type": "text", "text": "Hello." }], "attachments": [id] });
    server.post(&chat.route("/message"), cite(&second));
    server.post(&chat.route("/message"), json!({ "parts": [{ "type": "text", "text": "None." }], "attachments": [] }));
    chat.turn(&[]);
    chat.turn(&[]);
    let taken = |index| [&first, &second].map(|id| sandbox.model.request(index).prompt().contains(id));
    assert_eq!([0, 1, 2, 3].map(taken), [[false, true], [false, false], [true, false], [false, false]]);
    assert_eq!(server.send(Method::POST, &chat.route("/message"), cite("att_none")).status, 404);
    assert_eq!(server.send(Method::GET, &chat.route(&format!("/attachment/{first}")), json!(null)).text, "first.md");

    Chat::new(&server).turn(&[json!(["read", { "file_path": format!("attachment:{first}") }])]);
    assert_contains(&super::results(&sandbox)[0], "no such document");
}

#[test]
fn an_empty_oversized_or_corrupt_file_is_refused_and_the_session_goes_on() {
    let sandbox = obedient();
    let server = sandbox.serve();
    let chat = Chat::new(&server);
    let mut flipped = png();
    flipped[45] ^= 1;
    let cases: [(&str, Vec<u8>, &str); 11] = [
        ("empty.txt", Vec::new(), "it is empty"),
        ("blank.txt", "\u{feff}\r\n".into(), "it is empty"),
        ("large.txt", vec![b'a'; (16 << 20) + 1], "more than 16 MiB"),
        ("cut.png", png()[..50].into(), "damaged or cut short"),
        ("flipped.png", flipped, "damaged or cut short"),
        ("cut.jpg", b"\xFF\xD8\xFF\xE0\0\x10JFIF".into(), "damaged or cut short"),
        ("wide.gif", b"GIF89a\x41\x1f\x01\0\0\0\0\0;".into(), "8001 by 1 pixels"),
        ("text.PNG", "not found".into(), "named as an image"),
        ("cut.pdf", pdf("BT ET")[..60].into(), "damaged"),
        ("scan.pdf", pdf("0 0 9 9 re f"), "has no text"),
        ("program", b"\x7fELF\0\0".into(), "it is not text"),
    ];
    for (name, bytes, reason) in cases {
        sandbox.write(name, bytes);
        assert_contains(sandbox.run(&["attach", &chat.id, name, "--attach"]).failure(), reason);
    }
    for data in ["", "not base64!"] {
        let upload = json!({ "filename": "a.txt", "data": data });
        assert_eq!(server.send(Method::POST, &chat.route("/attachment"), upload).status, 400);
    }
    assert_contains(sandbox.run(&["run", "Look.", "--file", "absent"]).failure(), "absent cannot be attached");
    assert_eq!(chat.get("/attachment"), json!([]));
    chat.turn(&[]);
    assert_eq!(sandbox.model.request(0).prompt(), "[]");
}
