//! The tables, as the migrations leave them.

diesel::table! {
    sessions (id) {
        id -> Text,
        directory -> Text,
        parent -> Nullable<Text>,
        user_name -> Nullable<Text>,
        title -> Text,
        updated -> BigInt,
        archived -> Bool,
        busy -> Bool,
        waiting -> Bool,
        summary -> Text,
        seq -> BigInt,
        owner -> Nullable<Text>,
        epoch -> BigInt,
    }
}

diesel::table! {
    events (session, seq) {
        session -> Text,
        seq -> BigInt,
        time -> BigInt,
        kind -> SmallInt,
        body -> Binary,
        deltas -> Nullable<Text>,
    }
}

diesel::table! {
    inbox (id) {
        id -> BigInt,
        session -> Text,
        command -> Text,
    }
}

diesel::table! {
    settings (name) {
        name -> Text,
        value -> Text,
    }
}

diesel::table! {
    blobs (id) {
        id -> Text,
        bytes -> Binary,
    }
}

diesel::table! {
    blob_uses (session, blob) {
        session -> Text,
        blob -> Text,
    }
}

diesel::allow_tables_to_appear_in_same_query!(blobs, blob_uses);
