//! A fetched body as text for the model.

use std::sync::LazyLock;

use encoding_rs::{Encoding, UTF_8};
use htmd::HtmlToMarkdown;
use htmd::element_handler::{Element, Handlers};
use htmd::options::{NestingDepthLimit, Options};
use regex::bytes::Regex;
use serde::Deserialize;
use tidecode_workspace::file::is_binary;

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PageFormat {
    #[default]
    Markdown,
    Text,
    Html,
}

/// The converter recurses, and a stack overflow would end the whole process.
const DEPTH_MAX: usize = 200;
const UNSEEN: [&str; 6] = ["script", "style", "noscript", "template", "svg", "iframe"];
const INLINE: [&str; 7] = ["a", "b", "strong", "i", "em", "code", "img"];
const BLOCKS: [&str; 7] = ["h1", "h2", "h3", "h4", "h5", "h6", "blockquote"];

/// The standard says 1,024, and browsers look further.
const DECLARATION_BYTES_MAX: usize = 8192;

/// The encoding that an HTML or XML document names for itself. One that could be read this far is not UTF-16.
fn declared(body: &[u8]) -> Option<&'static Encoding> {
    static DECLARATION: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r#"(?is-u)<!--.*?-->|<(?:meta\s[^>]*?charset|\?xml\s[^>]*?encoding)\s*=\s*["']?([\w-]+)"#;
        Regex::new(pattern).expect("the pattern is valid")
    });
    let mut found = DECLARATION.captures_iter(&body[..body.len().min(DECLARATION_BYTES_MAX)]);
    found.find_map(|found| Encoding::for_label(found.get(1)?.as_bytes())).map(Encoding::output_encoding)
}

/// `content_type` is the header's value in lower case. Only HTML is converted.
pub fn render(body: &[u8], content_type: &str, format: PageFormat) -> Result<String, String> {
    let charset = content_type.split(';').find_map(|part| part.trim().strip_prefix("charset="));
    let encoding = charset.and_then(|label| Encoding::for_label(label.trim_matches('"').as_bytes()));
    let encoding = encoding.or_else(|| content_type.contains("ml").then(|| declared(body))?);
    let (text, ..) = encoding.unwrap_or(UTF_8).decode(body);
    if is_binary(text.as_bytes()) || content_type.starts_with("application/pdf") {
        return Err(format!("it is not text but {content_type}"));
    }
    if format == PageFormat::Html || !content_type.contains("html") {
        return Ok(text.into_owned());
    }
    // Padding would repeat the width of a table's longest cell in each of its rows.
    let options = Options {
        nesting_depth_limit: NestingDepthLimit::Error(DEPTH_MAX),
        pad_table_cells: false,
        ..Options::default()
    };
    let mut converter = HtmlToMarkdown::builder().options(options).skip_tags(UNSEEN.into());
    if format == PageFormat::Text {
        converter = converter
            .add_handler(INLINE.into(), |handlers: &dyn Handlers, element: &Element| {
                Some(handlers.walk_children(element.node, element.context))
            })
            .add_handler(BLOCKS.into(), |handlers: &dyn Handlers, element: &Element| {
                Some(format!("\n\n{}\n\n", handlers.walk_children(element.node, element.context).content).into())
            });
    }
    converter.build().convert(&*text).map_err(|error| format!("{error}; fetch it with format html"))
}
