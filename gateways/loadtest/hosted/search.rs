//! The time of `GET /session/search` among many sessions.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use reqwest::Method;

use super::host::HostedServer;
use super::prose::{self, word};
use super::user::TestUser;
use crate::workload::progress_bar;
use crate::{Better, Report, percentile};

pub const ABSENT: &str = "zyzzyva";
/// In one session of 10,000, after the most common word.
const RARE: &str = "quixotic";
const RARE_EVERY: usize = 10_000;
/// In one session of 100.
const UNCOMMON: &str = "haphazard";
const UNCOMMON_EVERY: usize = 100;
const ONLY_IN_THE_LAST: &str = "conclusively";
/// How many hits a search gives by default.
pub const PAGE: usize = 100;
/// Enough for the journal to commit them in groups.
const CREATED_AT_ONCE: usize = 128;
const INDEXING_MAX: Duration = Duration::from_secs(1800);
const MILLISECONDS_MAX: f64 = 50.0;

pub async fn run(host: &HostedServer, sessions: usize, report: &mut Report) -> Result<()> {
    let user = host.ordinary()?;
    let began = Instant::now();
    fill(&user, sessions).await?;
    report.add("sessions", "", Some(sessions as f64), Better::Neither);
    report.add("time to store and index them", "s", Some(began.elapsed().as_secs_f64()), Better::Neither);

    let rare = sessions.div_ceil(RARE_EVERY);
    let searches = [
        (["absent word p50", "absent word at worst"], ABSENT.to_owned(), 0),
        (["rare word p50", "rare word at worst"], RARE.to_owned(), rare),
        (["uncommon word p50", "uncommon word at worst"], UNCOMMON.to_owned(), sessions.div_ceil(UNCOMMON_EVERY)),
        (["common word p50", "common word at worst"], word(0).to_owned(), sessions),
        (["three common words p50", "three common words at worst"], common_words(), sessions),
        (["common and rare p50", "common and rare at worst"], format!("{} {RARE}", word(0)), rare),
        (["common and absent p50", "common and absent at worst"], format!("{} {ABSENT}", common_words()), 0),
    ];
    for ([median, worst], text, matches) in searches {
        let expected = matches.min(PAGE);
        let mut times = Vec::new();
        for _ in 0..host.size.pick(15, 2) {
            let sent = Instant::now();
            let found = user.search(&text).await?;
            times.push(sent.elapsed());
            ensure!(found == expected, "a search for \"{text}\" found {found} sessions, not {expected}");
        }
        report.add_time(median, percentile(&mut times, 50), Better::Lower);
        report.add_time(worst, percentile(&mut times, 100), Better::Lower);
        host.size.check_target(report, median, MILLISECONDS_MAX);
    }
    Ok(())
}

/// Every session has these, in this order.
pub fn common_words() -> String {
    [word(0), word(1), word(2)].join(" ")
}

/// Stores sessions that each have a title and 0.2 to 8 KB of text, and returns once a search finds the last.
pub async fn fill(user: &TestUser, sessions: usize) -> Result<()> {
    let bar = progress_bar("storing sessions")?;
    bar.set_length(sessions as u64);
    let stored = stream::iter(1..sessions).map(|number| store(user, number)).buffer_unordered(CREATED_AT_ONCE);
    stored.inspect(|_| bar.inc(1)).try_collect::<()>().await.context("cannot store a session")?;
    bar.finish_and_clear();
    store(user, 0).await?;
    // The first search may wait for the index to catch up, so it gets longer than other requests.
    let first = (user.requests)(Method::GET, "/session/search").query(&[("text", ONLY_IN_THE_LAST)]);
    first.timeout(INDEXING_MAX).send().await.map_err(reqwest::Error::without_url).context("the first search failed")?;
    ensure!(user.search(ONLY_IN_THE_LAST).await? == 1, "a search does not find the last session");
    Ok(())
}

async fn store(user: &TestUser, number: usize) -> Result<()> {
    let bytes = 200.0 * 40_f64.powf(fastrand::Rng::with_seed(number as u64).f64());
    let mut text = prose::text(number, bytes as usize);
    let title = text.split(' ').take(5).collect::<Vec<_>>().join(" ");
    text += &format!("{}.\n", common_words());
    if number.is_multiple_of(RARE_EVERY) {
        text += &format!("{} {RARE}.\n", word(0));
    }
    if number.is_multiple_of(UNCOMMON_EVERY) {
        text += &format!("{UNCOMMON}.\n");
    }
    if number == 0 {
        text += ONLY_IN_THE_LAST;
    }
    user.say(&user.create_session(&title).await?, &text).await
}
