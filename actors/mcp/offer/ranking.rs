//! Orders tools by how well they match some words. A word counts for more in a name, and the fewer tools have it.

const QUERY_WORDS_MAX: usize = 32;
/// From this length, a word also matches those that start with it: `repo` finds `repository`.
const PREFIX_BYTES_MIN: usize = 4;

/// The words of one tool.
pub struct Document {
    name: Vec<String>,
    server: Vec<String>,
    rest: Vec<String>,
}

impl Document {
    pub fn new(server: &str, name: &str, rest: &str) -> Self {
        Self { name: words(name), server: words(server), rest: words(rest) }
    }

    fn weight(&self, wanted: &str) -> f64 {
        let fit = |words: &[String]| words.iter().map(|word| likeness(word, wanted)).fold(0.0, f64::max);
        3.0 * fit(&self.name) + 2.0 * fit(&self.server) + fit(&self.rest)
    }
}

fn likeness(word: &str, wanted: &str) -> f64 {
    // Some scripts have no spaces, so there a "word" is a whole phrase.
    let is_part = if wanted.is_ascii() {
        wanted.len() >= PREFIX_BYTES_MIN && word.starts_with(wanted)
    } else {
        word.contains(wanted)
    };
    match (word == wanted, is_part) {
        (true, _) => 1.0,
        (false, true) => 0.5,
        (false, false) => 0.0,
    }
}

/// In lower case and the singular. `listIssues` and `list_issue` give the same.
pub fn words(text: &str) -> Vec<String> {
    let mut spaced = String::with_capacity(text.len());
    let mut is_after_lowercase = false;
    for c in text.chars() {
        if is_after_lowercase && c.is_uppercase() {
            spaced.push(' ');
        }
        is_after_lowercase = c.is_lowercase();
        spaced.extend(c.to_lowercase());
    }
    spaced.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).map(singular).collect()
}

fn singular(word: &str) -> String {
    if let Some(stem) = word.strip_suffix("ies").filter(|stem| stem.len() > 1) {
        return format!("{stem}y");
    }
    let without_es = word.strip_suffix("es").filter(|stem| ["ch", "sh", "ss", "x"].iter().any(|it| stem.ends_with(it)));
    let without_s = word.strip_suffix('s').filter(|stem| stem.len() > 1 && !stem.ends_with('s'));
    without_es.or(without_s).unwrap_or(word).to_owned()
}

/// The indices of the documents that have any word of the query, best first.
pub fn rank(documents: &[Document], query: &str) -> Vec<usize> {
    let mut scores = vec![0.0; documents.len()];
    for wanted in words(query).iter().take(QUERY_WORDS_MAX) {
        let weights: Vec<f64> = documents.iter().map(|document| document.weight(wanted)).collect();
        let count = weights.iter().filter(|weight| **weight > 0.0).count().max(1);
        // The inverse document frequency.
        let rarity = (1.0 + documents.len() as f64 / count as f64).ln();
        for (score, weight) in scores.iter_mut().zip(weights) {
            *score += weight * rarity;
        }
    }
    let mut found: Vec<usize> = (0..documents.len()).filter(|&at| scores[at] > 0.0).collect();
    // Of two that match alike, the one with the shorter name has less that was not asked for.
    found.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]).then(documents[a].name.len().cmp(&documents[b].name.len())));
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tool_that_is_meant_comes_first() {
        let tools = [
            ("github", "create_issue_comment", "Adds a comment."),
            ("github", "create_issue", "Opens a ticket."),
            ("github", "listBranches", "Of a repository."),
            ("jira", "createIssue", "Opens a ticket."),
            ("jira", "search", "Finds issues."),
            ("docs", "read", "读取文档内容"),
        ];
        let documents = tools.map(|(server, name, rest)| Document::new(server, name, rest));
        assert_eq!(rank(&documents, "create an issue"), [1, 3, 0, 4]);
        assert_eq!(rank(&documents, "jira: new ticket")[0], 3);
        assert_eq!(rank(&documents, "branch"), [2]);
        assert_eq!(rank(&documents, "REPO"), [2]);
        assert_eq!(rank(&documents, "repositories"), [2]);
        assert_eq!(rank(&documents, "文档"), [5]);
        assert!(rank(&documents, "weather ?").is_empty());
    }
}
