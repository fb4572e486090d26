//! Requests to a model through a SOCKS proxy.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;

use serde_json::json;

use crate::support::{Reply, Sandbox, assert_contains};

fn bytes(stream: &mut TcpStream, count: u8) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; count.into()];
    stream.read_exact(&mut bytes).map(|()| bytes)
}

/// A length, and that many bytes.
fn field(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let count = bytes(stream, 1)?[0];
    bytes(stream, count)
}

/// RFC 1928 and 1929, for `me` with the password `s3cret`. Gives the name and the port that the client wants.
fn handshake(client: &mut TcpStream) -> io::Result<String> {
    bytes(client, 1).and_then(|_| field(client))?;
    client.write_all(&[5, 2])?;
    bytes(client, 1)?;
    let is_known = [field(client)?, field(client)?] == [b"me".to_vec(), b"s3cret".to_vec()];
    client.write_all(&[1, u8::from(!is_known)])?;
    assert_eq!(bytes(client, 4)?, [5, 1, 0, 3]);
    let (name, port) = (field(client)?, bytes(client, 2)?);
    client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])?;
    Ok(format!("{}:{}", name.escape_ascii(), u16::from_be_bytes([port[0], port[1]])))
}

/// The model is at a name that only the proxy knows. The receiver gets what the proxy was asked for.
fn behind_proxy(password: &str) -> (Sandbox, mpsc::Receiver<String>) {
    let mut sandbox = Sandbox::replies([Reply::text("relayed")]);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    sandbox.set_env("ALL_PROXY", format!("socks5h://me:{password}@{}", listener.local_addr().unwrap()));
    sandbox.provider_options(json!({ "baseURL": "http://model.test:81/v1" }));
    let (model, (asked, targets)) = (sandbox.model.url().replace("http://", ""), mpsc::channel());
    thread::spawn(move || {
        let (mut client, _) = listener.accept()?;
        asked.send(handshake(&mut client)?).unwrap();
        let mut model = TcpStream::connect(model)?;
        let (mut from, mut to) = (model.try_clone()?, client.try_clone()?);
        thread::spawn(move || io::copy(&mut from, &mut to));
        io::copy(&mut client, &mut model)
    });
    (sandbox, targets)
}

#[test]
fn a_turn_goes_through_the_proxy_which_resolves_the_name() {
    let (sandbox, targets) = behind_proxy("s3cret");
    assert_eq!(sandbox.run(&["run", "Hi"]).success(), "relayed\n");
    assert_eq!(targets.try_recv().unwrap(), "model.test:81");
}

#[test]
fn a_wrong_password_fails_at_once_and_is_not_shown() {
    let (sandbox, _targets) = behind_proxy("hunter2");
    let output = sandbox.run(&["run", "Hi"]);
    assert_contains(output.failure(), "through the proxy: SOCKS error: credentials not accepted");
    assert!(!output.stderr.contains("hunter2") && !output.stderr.contains("retry"), "{}", output.stderr);
}
