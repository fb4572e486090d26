//! A JSONC or YAML text as a value that remembers its lines, so that an error can name one.

use std::collections::HashMap;
use std::fmt::Display;

use jsonc_parser::common::Ranged;
use jsonc_parser::{CollectOptions, ParseOptions, ast};
use saphyr_parser::{Event, Parser, ScalarStyle, StrInput};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use tidecode_sys::SetupError;

use crate::lenient::Lenient;

const DEPTH_MAX: usize = 32;
/// Each value is kept under its whole key, so without these two a file of a megabyte could fill the memory.
const VALUES_MAX: usize = 50_000;
const KEY_BYTES_MAX: usize = 2_048;

#[derive(Clone, Debug)]
pub struct Document {
    /// The path of the file, or the name of another source.
    pub origin: String,
    pub value: Value,
    /// Each key, as in `a.b.0`, with its line.
    lines: HashMap<String, usize>,
    values: usize,
}

pub fn join(parent: &str, key: impl Display) -> String {
    if parent.is_empty() { key.to_string() } else { format!("{parent}.{key}") }
}

impl Document {
    pub fn new(origin: impl Display, value: Value) -> Self {
        Self { origin: origin.to_string(), value, lines: HashMap::new(), values: 0 }
    }

    /// A text with nothing in it is an empty object.
    pub fn jsonc(origin: impl Display, text: &str) -> Result<Self, SetupError> {
        let options = ParseOptions {
            allow_loose_object_property_names: false,
            allow_missing_commas: false,
            allow_single_quoted_strings: false,
            ..ParseOptions::default()
        };
        let mut document = Self::new(origin, Value::Object(Map::new()));
        let parsed = jsonc_parser::parse_to_ast(text, &CollectOptions::default(), &options)
            .map_err(|error| document.at(error.line_display(), format!("not valid JSON: {}", error.kind())))?;
        if let Some(root) = parsed.value {
            let newlines: Vec<usize> = memchr::memchr_iter(b'\n', text.as_bytes()).collect();
            document.value = document.json_node("", root, &newlines, 0)?;
        }
        document.expect_keys()
    }

    /// The top-level keys in `texts` hold text, even where it reads as a number.
    pub fn yaml(origin: impl Display, text: &str, texts: &[&str]) -> Result<Self, SetupError> {
        let mut document = Self::new(origin, Value::Null);
        let mut yaml = Yaml { document: &mut document, parser: Parser::new_from_str(text), texts };
        let mut root = Value::Null;
        loop {
            match yaml.next()? {
                (Event::StreamEnd, _) => break,
                (Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd, _) => {}
                (event, line) => root = yaml.node("", event, line, 0)?,
            }
        }
        document.value = if root.is_null() { Value::Object(Map::new()) } else { root };
        document.expect_keys()
    }

    fn expect_keys(self) -> Result<Self, SetupError> {
        if self.value.is_object() { Ok(self) } else { Err(self.at(1, "expected keys with values")) }
    }

    fn note(&mut self, key: &str, line: usize, depth: usize) -> Result<(), SetupError> {
        self.values += 1;
        if depth > DEPTH_MAX {
            Err(self.at(line, format!("nested deeper than {DEPTH_MAX} levels")))
        } else if key.len() > KEY_BYTES_MAX {
            Err(self.at(line, format!("a key is longer than {KEY_BYTES_MAX} bytes, with those around it")))
        } else if self.values > VALUES_MAX {
            Err(self.at(line, format!("there are more than {VALUES_MAX} values")))
        } else {
            self.lines.insert(key.to_owned(), line);
            Ok(())
        }
    }

    fn json_node(
        &mut self,
        key: &str,
        node: ast::Value,
        newlines: &[usize],
        depth: usize,
    ) -> Result<Value, SetupError> {
        let line_at = |offset: usize| newlines.partition_point(|&newline| newline < offset) + 1;
        let line = line_at(node.start());
        self.note(key, line, depth)?;
        Ok(match node {
            ast::Value::NullKeyword(_) => Value::Null,
            ast::Value::BooleanLit(literal) => literal.value.into(),
            ast::Value::NumberLit(literal) => {
                Value::Number(literal.value.parse().map_err(|_| self.at(line, "not valid JSON: bad number"))?)
            }
            ast::Value::StringLit(literal) => self.string(line, &literal.value)?.into(),
            ast::Value::Array(array) => {
                let items = array.elements.into_iter().enumerate();
                items
                    .map(|(index, item)| self.json_node(&join(key, index), item, newlines, depth + 1))
                    .collect::<Result<_, _>>()?
            }
            ast::Value::Object(object) => {
                let mut map = Map::new();
                for property in object.properties {
                    let line = line_at(property.range().start);
                    let name = self.string(line, property.name.as_str())?;
                    let value = self.json_node(&join(key, &name), property.value, newlines, depth + 1)?;
                    self.insert(&mut map, line, name, value)?;
                }
                Value::Object(map)
            }
        })
    }

    /// A rule or a path with a garbled character in it would match nothing.
    fn string(&self, line: usize, text: &str) -> Result<String, SetupError> {
        if text.contains(char::REPLACEMENT_CHARACTER) {
            return Err(self.at(line, "not valid UTF-8: save the file as UTF-8"));
        }
        Ok(text.to_owned())
    }

    /// A repeated key is refused, because the one that lost might hold deny rules.
    fn insert(&self, map: &mut Map<String, Value>, line: usize, name: String, value: Value) -> Result<(), SetupError> {
        if map.contains_key(&name) {
            return Err(self.at(line, format!("`{name}` is given twice: keep one")));
        }
        map.insert(name, value);
        Ok(())
    }

    fn at(&self, line: usize, cause: impl Display) -> SetupError {
        SetupError(format!("{}: line {line}: {cause}", self.origin))
    }

    /// An error about `key`, at its line or that of the nearest key around it.
    pub fn about(&self, key: &str, cause: impl Display) -> SetupError {
        let mut around = std::iter::successors(Some(key), |key| Some(key.rsplit_once('.')?.0));
        match around.find_map(|key| self.lines.get(key)) {
            Some(&line) => self.at(line, cause),
            None => SetupError(format!("{}: {cause}", self.origin)),
        }
    }

    /// Whether `T` has a field of this name.
    pub fn is_key_of<T: DeserializeOwned>(key: &str) -> bool {
        let probe = Self::new("", serde_json::json!({ key: null }));
        !probe.read::<T>().is_ok_and(|(_, unknown)| !unknown.is_empty())
    }

    /// Also returns the keys that `T` does not know.
    pub fn read<T: DeserializeOwned>(&self) -> Result<(T, Vec<String>), SetupError> {
        let mut unknown = Vec::new();
        let mut note = |path: serde_ignored::Path| unknown.push(path.to_string().replace(".?", ""));
        let typed = serde_path_to_error::deserialize(serde_ignored::Deserializer::new(Lenient(&self.value), &mut note));
        let typed = typed.map_err(|error| {
            let key = error.path().to_string().replace('[', ".").replace(']', "").replace(".?", "");
            // A string in the wrong place may be an API key, so it is not quoted.
            let cause = error.inner().to_string();
            let misplaced =
                cause.strip_prefix("invalid type: string ").and_then(|rest| rest.rsplit_once(", expected "));
            match misplaced {
                Some((_, wanted)) => self.about(&key, format!("`{key}`: invalid type: string, expected {wanted}")),
                None => self.about(&key, format!("`{key}`: {cause}")),
            }
        })?;
        Ok((typed, unknown))
    }
}

struct Yaml<'a> {
    document: &'a mut Document,
    parser: Parser<'a, StrInput<'a>>,
    texts: &'a [&'a str],
}

impl<'a> Yaml<'a> {
    fn next(&mut self) -> Result<(Event<'a>, usize), SetupError> {
        match self.parser.next_event() {
            Some(Ok((event, span))) => Ok((event, span.start.line())),
            Some(Err(error)) => {
                Err(self.document.at(error.marker().line(), format!("not valid YAML: {}", error.info())))
            }
            None => Ok((Event::StreamEnd, 0)),
        }
    }

    fn node(&mut self, key: &str, event: Event<'a>, line: usize, depth: usize) -> Result<Value, SetupError> {
        self.document.note(key, line, depth)?;
        match event {
            Event::Scalar(text, style, ..) => Ok(match (style, &*text) {
                (ScalarStyle::Plain, "" | "~" | "null") => Value::Null,
                _ if self.texts.contains(&key) => text.into(),
                (ScalarStyle::Plain, "true" | "True" | "TRUE") => true.into(),
                (ScalarStyle::Plain, "false" | "False" | "FALSE") => false.into(),
                (ScalarStyle::Plain, plain) => plain.parse().map_or_else(|_| plain.into(), Value::Number),
                _ => self.document.string(line, &text)?.into(),
            }),
            Event::SequenceStart(..) => {
                let mut items = Vec::new();
                loop {
                    match self.next()? {
                        (Event::SequenceEnd, _) => return Ok(items.into()),
                        (event, line) => items.push(self.node(&join(key, items.len()), event, line, depth + 1)?),
                    }
                }
            }
            Event::MappingStart(..) => {
                let mut map = Map::new();
                loop {
                    let (name, name_line) = match self.next()? {
                        (Event::MappingEnd, _) => return Ok(map.into()),
                        (Event::Scalar(name, ..), line) => (self.document.string(line, &name)?, line),
                        (_, line) => return Err(self.document.at(line, "a key must be text: put it in quotes")),
                    };
                    let (event, line) = self.next()?;
                    let value = self.node(&join(key, &name), event, line, depth + 1)?;
                    self.document.insert(&mut map, name_line, name, value)?;
                }
            }
            Event::Alias(_) => Err(self.document.at(line, "YAML aliases are not read here: write the value out")),
            _ => Err(self.document.at(line, "not valid YAML: a value is missing")),
        }
    }
}
