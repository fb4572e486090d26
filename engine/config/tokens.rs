//! The tokens file of the `self_host` profile: lines of `USER TOKEN [admin]`, and `#` comments.

use std::collections::HashMap;
use std::path::Path;

use ring::digest::{SHA256, digest};
use tidecode_core::session::UserName;
use tidecode_sys::SetupError;

const NAME_BYTES_MAX: usize = 64;
const TOKEN_BYTES_MIN: usize = 32;

/// Tokens are looked up by their hash, so that timing reveals nothing about them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TokenHash([u8; 32]);

impl TokenHash {
    pub fn of(token: &[u8]) -> Self {
        Self(digest(&SHA256, token).as_ref().try_into().expect("a SHA-256 has 32 bytes"))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Account {
    /// In lower case, since it names a directory.
    pub name: UserName,
    pub is_admin: bool,
}

/// The file's text. It has no `Debug`, and no error quotes it: any word may be a token in the wrong place.
#[derive(Clone, PartialEq, Eq)]
pub struct TokensFile(String);

impl TokensFile {
    /// Blocks.
    pub fn read(path: &Path) -> Result<Self, SetupError> {
        let fix = "TIDECODE_AUTH_TOKENS_FILE names a file with a line `USER TOKEN` for each user";
        crate::read_text(path).map(Self).map_err(|error| SetupError::file(path, format!("{error}; {fix}")))
    }

    fn lines(&self) -> impl Iterator<Item = Vec<&str>> {
        self.0.lines().map(|line| line.split('#').next().unwrap_or_default().split_whitespace().collect())
    }

    /// Every word outside the comments, whether or not its line is good.
    pub fn words(&self) -> impl Iterator<Item = TokenHash> {
        self.lines().flatten().map(|word| TokenHash::of(word.as_bytes()))
    }

    /// A user may have several tokens. `path` is for errors.
    pub fn accounts(&self, path: &Path) -> Result<HashMap<TokenHash, Account>, SetupError> {
        let mut accounts = HashMap::new();
        let mut token_lines = HashMap::new();
        let mut spellings = HashMap::new();
        for (line, words) in (1..).zip(self.lines()).filter(|(_, words)| !words.is_empty()) {
            let at_line = |cause: String| SetupError::file(path, format!("line {line}: {cause}"));
            let (token, account) = parse(&words).map_err(at_line)?;
            if let Some(first) = token_lines.insert(token, line) {
                return Err(at_line(format!("line {first} has the same token; give each line its own")));
            }
            let (first, spelling) = *spellings.entry(account.name.clone()).or_insert((line, words[0]));
            if spelling != words[0] {
                let fix = "spell one user's name alike, and give two users different names";
                return Err(at_line(format!("the name differs from line {first}'s only in letter case; {fix}")));
            }
            accounts.insert(token, account);
        }
        if accounts.is_empty() {
            return Err(SetupError::file(path, "names no user; add a line `USER TOKEN` for each"));
        }
        Ok(accounts)
    }
}

fn parse(words: &[&str]) -> Result<(TokenHash, Account), String> {
    let (name, token, is_admin) = match words {
        [name, token] => (name, token, false),
        [name, token, role] if role.eq_ignore_ascii_case("admin") => (name, token, true),
        _ => return Err("expected `USER TOKEN`, or `USER TOKEN admin`".into()),
    };
    let is_made_of = |word: &str, marks: &str| word.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c));
    if name.len() > NAME_BYTES_MAX || !name.starts_with(char::is_alphanumeric) || !is_made_of(name, "._@-") {
        return Err(format!(
            "a user's name starts with a letter or a digit, and has at most {NAME_BYTES_MAX} of A-Z a-z 0-9 . _ @ -"
        ));
    }
    if token.len() < TOKEN_BYTES_MIN || !is_made_of(token, "._~-") {
        return Err(format!(
            "a token has {TOKEN_BYTES_MIN} or more of A-Z a-z 0-9 . _ ~ -; `openssl rand -hex 24` makes one"
        ));
    }
    Ok((TokenHash::of(token.as_bytes()), Account { name: name.to_ascii_lowercase().as_str().into(), is_admin }))
}
