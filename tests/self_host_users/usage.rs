//! A report of usage holds its user's sessions alone.

use serde_json::json;

use super::{Method, User, shared};
use crate::support::{ADMIN, SECOND};

#[test]
#[ignore = "needs PostgreSQL"]
fn each_user_sees_their_own_usage_also_of_deleted_sessions() {
    let sandbox = shared();
    let server = sandbox.serve();
    let [admin, second] = [ADMIN, SECOND].map(|user| User::new(&sandbox, &server, user));
    let own = admin.session("");
    admin.turn(&own, &[]);
    for _ in 0..2 {
        let session = second.session("");
        second.turn(&session, &[]);
        second.send(Method::DELETE, &format!("/session/{session}"), json!({})).success();
    }

    for (user, requests) in [(&admin, 1), (&second, 2)] {
        assert_eq!(user.get("/usage")["total"]["requests"], requests);
        let rows = user.get("/usage?by=project,session")["rows"].take();
        assert_eq!(rows.as_array().unwrap().len(), requests);
        assert_eq!(rows[0]["project"], json!(user.dir));
    }
}
