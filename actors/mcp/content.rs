//! The content of a tool's result, a prompt or a resource, as the model gets it.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use tidecode_core::image::IMAGE_BYTES_MAX;
use tidecode_core::session::Content;

const IMAGE_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];

/// One text for each block. An image's only marks its place.
#[derive(Default)]
pub struct ContentParts {
    pub texts: Vec<String>,
    pub images: Vec<Content>,
}

impl ContentParts {
    pub fn add_block(&mut self, block: &Value) {
        let field = |name: &str| block[name].as_str().unwrap_or_default();
        let text = match field("type") {
            "text" => field("text").to_owned(),
            "resource_link" => format!("[resource {}: {}]", field("name"), field("uri")),
            "resource" => {
                let resource = &block["resource"];
                format!("[resource {}]\n{}", resource["uri"].as_str().unwrap_or_default(), self.of_resource(resource))
            }
            _ => self.image(block, "data").unwrap_or_else(|| "[audio, or an image that cannot be shown]".into()),
        };
        self.texts.push(text);
    }

    /// The resource's text, or what stands for it.
    pub fn of_resource(&mut self, resource: &Value) -> String {
        let decoded = || {
            let text = String::from_utf8(BASE64_STANDARD.decode(resource["blob"].as_str()?).ok()?).ok()?;
            Some(text).filter(|text| !text.contains('\0'))
        };
        let text =
            resource["text"].as_str().map(str::to_owned).or_else(|| self.image(resource, "blob")).or_else(decoded);
        text.unwrap_or_else(|| "[a binary resource, which cannot be shown]".into())
    }

    fn image(&mut self, holder: &Value, key: &str) -> Option<String> {
        let mime = holder["mimeType"].as_str().filter(|mime| IMAGE_TYPES.contains(mime))?;
        let data = holder[key].as_str().filter(|data| data.len() as u64 / 4 * 3 <= IMAGE_BYTES_MAX)?;
        self.images.push(Content::Image { mime: mime.into(), data: data.into(), filename: None });
        Some(format!("[{mime}]"))
    }
}
