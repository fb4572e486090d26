/*
 * Keeps code that few commands run apart from the rest, each subject together. The kernel maps 64 KB around every
 * page that a process touches, so code that is mixed with the hot path costs memory and time without being run.
 * A function goes to the first line that matches its name.
 */
SECTIONS {
  .text.apart : {
    /* Destructors name types of every subject, but identical ones are folded, so the hot path shares them */
    *(.text.*drop_in_place*)
    /* Protocols and interfaces */
    *(.text.*rmcp* .text.*tidecode_mcp*)
    *(.text.*agent_client_protocol* .text.*tidecode_acp* .text.*serde_with*)
    *(.text.*tidecode_tui* .text.*cursive* .text.*crossterm* .text.*pulldown_cmark* .text.*nucleo*)
    *(.text.*tidecode_loadtest* .text.*indicatif* .text.*clap_complete*)
    *(.text.*rustls* .text.*webpki* .text._ZN4ring* .text._ZN2h2* .text.*$h2..*) *libring-*(.text .text.*)
    *(.text.*zbus* .text.*zvariant* .text.*secret_service* .text.*keyring* .text.*num_bigint* .text.*aes*)
    *(.text.*postgres* .text.pq* .text.PQ* .text.pg_*)
    /* Tools and formats */
    *(.text.*lopdf* .text.*brotli* .text.*encoding_rs*)
    *(.text.*html5ever* .text.*htmd* .text.*saphyr*)
    *(.text.*similar*)
    *(.text.*regex* .text.*aho_corasick* .text.*globset* .text.*6ignore* .text.*grep_*)
    *(.text.*e2b* .text.*tool*web* .text.*tool*patch* .text.*download* .text.*subagent* .text.*jiff*)
    *(.text.*snapshot* .text.*sha2* .text.*miniz_oxide*)
    *(.text.*schemars* .text.*JsonSchema* .text.*openapi* .text.*boon*)
    *(.text.*fts[35]* .text.*Fts[35]* .text.*rtree* .text.json*)
    /* Commands and routes that set things up */
    *(.text.*cli[0-9]*providers* .text.*cli[0-9]*outputs* .text.*cli[0-9]*sessions* .text.*cli[0-9]*extensions*)
    *(.text.*admin* .text.*offers* .text.*provider*listing* .text.*provider*keys* .text.*routes*console*)
    /* Generic code, of whose many copies few are run */
    *(.text.*slice4sort* .text.*ContentRefDeserializer* .text.*serde_json*value* .text.*btree*node*)
    *(.text.*LocalKey*4with* .text.*PollFn* .text.*FlatMapDeserializer* .text.*ask..Subject* .text.*PhantomData*)
    /* Failures */
    *(.text.*fmt..Debug* .text.*gimli* .text.*addr2line* .text.*rustc_demangle*)
  }
} INSERT AFTER .text;
