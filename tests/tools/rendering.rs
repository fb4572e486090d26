//! A command's output, as a terminal would show it.

use fastrand::Rng;
use tidecode_exec::Capture;

use super::*;

const OVERWRITTEN: &str = "[carriage returns overwrote text; cat -v shows it all]";

fn rendered(input: &[u8], piece_bytes: usize) -> String {
    let mut capture = Capture::new(1 << 20);
    for piece in input.chunks(piece_bytes) {
        capture.feed(piece);
    }
    capture.take().text
}

/// However the stream is split into reads.
#[track_caller]
fn check(input: &str, expected: &str) {
    for piece_bytes in [usize::MAX, 1, 2, 3] {
        assert_eq!(rendered(input.as_bytes(), piece_bytes), expected, "in pieces of {piece_bytes}");
    }
}

#[test]
fn redrawn_text_shows_as_it_ended() {
    check("plain\n\ttabbed  \n\n", "plain\n\ttabbed  \n\n");
    check("one\r\ntwo\r\r\nthree\r", "one\ntwo\nthree");
    check("  5%\r 50%\r100%\ndone\n", "100%\ndone\n");
    check("░░░\r█░░\r██é\n", "██é\n");
    check("a long line\r           \rshort\n", "short\n");
    check("a long line\r\x1b[Kshort\n", "short\n");
    check("kept\nspinner\x1b[2K\x1b[1G", "kept\n");
    check("wait |\x08/\x08-\x08ok\n", "wait ok\n");
    check("a 1\nb 1\n\x1b[2Aa 2\nb 2\n", "a 2\nb 2\n");
    check("a\nb\nc\n\x1b[2F\x1b[Jend\n", "a\nend\n");
    check("a\nb\n\x1b[2K\x1b[1A\x1b[2K\x1b[1A\x1b[2K\x1b[Gdone\n", "done\n");
    check("x \x1b7..\nmore\n\x1b8ok\x1b[2E", "x ok\nmore\n");
}

#[test]
fn other_sequences_vanish_and_take_no_text_with_them() {
    check("\x1b[1;31mred\x1b(B\x1b[m\x07 \x1b[?25l\x1b[38:5:1mtext\n", "red text\n");
    check("\x1b]8;;https://a.example\x1b\\link\x1b]8;;\x07\n", "link\n");
    check("before\x1b[H\x1b[2J\x1b[3Jafter\n", "before\nafter\n");
    check("stray \x1b]never ended\nnext\n", "stray \nnext\n");
    let long = "x".repeat(50_000);
    check(&format!("{long}\r\n{long}\rnext"), &format!("{long}\n{long}\nnext"));
}

#[test]
fn random_redraws_agree_with_a_terminal_emulator() {
    const PIECES: [&str; 18] = [
        "a", "word ", "é", "█▌", "\r", "\r\n", "\r\n", "\x08", "\x1b[K", "\x1b[1K", "\x1b[2K", "\x1b[A", "\x1b[2F",
        "\x1b[3G", "\x1b[2C", "\x1b[3D", "\x1b[J", "\x1b[32m",
    ];
    let trimmed = |text: &str| text.lines().map(str::trim_end).collect::<Vec<_>>().join("\n").trim_end().to_owned();
    for seed in 0..500 {
        let mut random = Rng::with_seed(seed);
        let input: String = (0..random.usize(..40)).map(|_| PIECES[random.usize(..PIECES.len())]).collect();
        let mut terminal = vt100::Parser::new(41.try_into().unwrap(), 201.try_into().unwrap(), 0);
        terminal.process(input.as_bytes());
        let ours = rendered(input.as_bytes(), random.usize(1..20));
        assert_eq!(trimmed(&ours), trimmed(&terminal.screen().contents()), "seed {seed}: {input:?}");
    }
}

#[test]
fn any_bytes_stay_within_the_bound() {
    const PIECES: [&[u8]; 12] = [
        b"\x1b[999C.",
        b"\x1b[99A",
        b"\x1b[9B",
        b"\n",
        b"\r",
        b"\x08",
        b"\x1b7",
        b"\x1b8",
        b"\xff\x80",
        b"\x1b[1K",
        b"\x1b[H",
        &[b'x'; 3000],
    ];
    for seed in 0..10 {
        let mut random = Rng::with_seed(seed);
        let mut capture = Capture::new(100_000);
        for _ in 0..4000 {
            capture.feed(PIECES[random.usize(..PIECES.len())]);
        }
        let captured = capture.take();
        assert!(captured.has_gap && captured.text.chars().count() < 101_000, "seed {seed}");
    }
}

#[test]
fn both_streams_come_in_the_order_of_their_writes() {
    let agent = Agent::new();
    let expected: String = (1..=300).map(|number| format!("out {number}\nerr {number}\n")).collect();
    assert_eq!(agent.bash("for i in $(seq 300); do echo out $i; echo err $i >&2; done"), expected);
}

#[test]
fn a_progress_bar_costs_one_line() {
    let result = Agent::new().bash(r"printf '\r\033[32m%d%%\033[0m' $(seq 100000) >&2; printf '\nok\n'");
    assert_eq!(result, format!("100000%\nok\n{OVERWRITTEN}"));
}

#[test]
fn text_lost_to_a_carriage_return_is_noted() {
    let agent = Agent::new();
    assert_eq!(agent.bash(r"printf 'id,name\r1,alice\r2,bob\r'"), format!("2,bobce\n{OVERWRITTEN}"));
    assert_eq!(agent.bash(r"printf 'a,b\r\n' | sed 's/$/,extra/'"), format!(",extra\n{OVERWRITTEN}"));
    assert_eq!(agent.bash(r"printf 'a\r\nb\rb.\n50\r\033[Kdone\n'"), "a\nb.\ndone\n");
}

#[test]
fn control_bytes_are_dropped_and_noted() {
    let result = Agent::new().bash(r"printf '\177ELF\002\000\000\tend\n'");
    assert_eq!(result, "ELF\tend\n[NULs or other control bytes were dropped; cat -v shows them]");
}
