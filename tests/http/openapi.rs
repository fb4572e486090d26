//! The server keeps to its OpenAPI document. `tests/openapi/run` tries every route.

use serde_json::{Value, json};

use crate::support::{Method, Reply, Sandbox};

#[test]
fn messages_fit_their_schema() {
    let call = Reply::reasoning("hm").then(Reply::call("glob", json!({ "pattern": "*" })));
    let sandbox = Sandbox::replies([call, Reply::text("ok"), Reply::error(400, "no")]);
    let server = sandbox.serve();
    let session = server.create_session();
    ["one", "two"].iter().for_each(|text| drop(server.prompt(&session, text)));

    let (mut compiler, mut schemas) = (boon::Compiler::new(), boon::Schemas::new());
    compiler.add_resource("file:///openapi.json", server.get("/openapi.json")).unwrap();
    let schema = compiler.compile("file:///openapi.json#/components/schemas/Message", &mut schemas).unwrap();
    let messages = server.get(&format!("/session/{session}/message"));
    assert_eq!(messages.as_array().unwrap().len(), 5);
    for message in messages.as_array().unwrap() {
        assert_eq!(schemas.validate(message, schema).map_err(|error| format!("{error:#}")), Ok(()));
    }
}

#[test]
fn a_405_lists_the_methods_that_the_route_takes() {
    let sandbox = Sandbox::bare();
    let refusal = sandbox.serve().send(Method::PUT, "/session", Value::Null);
    assert_eq!((refusal.status, refusal.header("allow")), (405, Some("POST, GET")));
}
