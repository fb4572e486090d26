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
        damaged -> Bool,
    }
}

diesel::table! {
    checkpoints (session, part) {
        session -> Text,
        part -> Integer,
        seq -> BigInt,
        bytes -> Binary,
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
        chunks -> Integer,
    }
}

diesel::table! {
    blob_chunks (blob, number) {
        blob -> Text,
        number -> Integer,
        bytes -> Binary,
    }
}

diesel::table! {
    blob_uses (session, blob) {
        session -> Text,
        blob -> Text,
    }
}

diesel::table! {
    deleted_sessions (id) {
        id -> Text,
        due -> BigInt,
    }
}

diesel::table! {
    search_queue (session, seq) {
        session -> Text,
        seq -> BigInt,
    }
}

// The columns that both databases have.
diesel::table! {
    search_entries (id) {
        id -> BigInt,
        session -> Text,
        seq -> BigInt,
    }
}

diesel::table! {
    search_texts (session, part) {
        session -> Text,
        part -> Integer,
        text -> Text,
    }
}

diesel::table! {
    usage_sessions (session) {
        session -> Text,
        parent -> Nullable<Text>,
        user_name -> Nullable<Text>,
        directory -> Text,
        seq -> BigInt,
        tally -> Text,
    }
}

diesel::allow_tables_to_appear_in_same_query!(blobs, blob_uses);
diesel::allow_tables_to_appear_in_same_query!(sessions, search_queue);
