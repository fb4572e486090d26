//! Taking in a file that a user attaches, and presenting it to the model.

use memchr::memmem;
use tidecode_core::image::image_type;
use tidecode_core::session::{Attachment, AttachmentId, Blobs, Content};
use tidecode_sys::Generate;

use crate::outputs::{media_type, text_type};
use crate::{as_text, images};

pub const BYTES_MAX: usize = 16 << 20;
const SIDE_PIXELS_MAX: usize = 8_000;
const FILENAME_CHARS_MAX: usize = 255;
/// The most that a PDF's page, or its whole text, may unpack to.
const UNPACKED_BYTES_MAX: usize = 64 << 20;
/// With an attachment's id after it, this is a path that the read tool takes.
pub const SCHEME: &str = "attachment:";
const PDF: &str = "application/pdf";

/// The bytes say what a file is. Where they do not, its name does. An error is the reason for refusing it.
pub fn ingest(filename: &str, bytes: Vec<u8>, blobs: &mut Blobs) -> Result<Attachment, String> {
    let name = filename.rsplit('/').next().unwrap_or_default().chars().filter(|character| !character.is_control());
    let filename: String = name.take(FILENAME_CHARS_MAX).collect();
    if filename.trim().is_empty() {
        return Err("an attachment needs a file name".into());
    }
    let (mime, text) =
        examine(&filename, &bytes).map_err(|reason| format!("{filename} cannot be attached: {reason}"))?;
    let size = bytes.len() as u64;
    let text = text.map(|text| blobs.add(text.into_bytes()));
    Ok(Attachment { id: AttachmentId::generate(), filename, mime: mime.into(), size, blob: blobs.add(bytes), text })
}

/// A file that comes inside a prompt. The bytes say what it is: a provider refuses an image whose stated type is wrong.
pub fn inline(bytes: &[u8], filename: Option<String>) -> Result<Content, String> {
    if let Some(mime) = image_type(bytes) {
        return Ok(images::content(mime, bytes, filename));
    }
    let name = filename.as_deref().unwrap_or("the attachment");
    let text = as_text(bytes).ok_or_else(|| format!("{name} is neither UTF-8 text nor a PNG, JPEG, WebP or GIF image"));
    Ok(inline_text(name, text?))
}

pub fn inline_text(name: &str, text: &str) -> Content {
    Content::Note { text: format!("The content of {name}:\n\n{text}") }
}

pub fn check_size(size: usize) -> Result<(), String> {
    match size {
        0 => Err("it is empty".into()),
        1..=BYTES_MAX => Ok(()),
        _ => Err(format!("it has more than {} MiB, which is the limit", BYTES_MAX >> 20)),
    }
}

/// Its media type, and a document's text.
fn examine(filename: &str, bytes: &[u8]) -> Result<(&'static str, Option<String>), String> {
    check_size(bytes.len())?;
    if let Some(mime) = image_type(bytes) {
        return check_image(mime, bytes).map(|()| (mime, None));
    }
    let named = media_type(filename);
    if bytes.starts_with(b"%PDF-") || named == PDF {
        return pdf_text(bytes).map(|text| (PDF, Some(text)));
    }
    if named.starts_with("image/") && named != "image/svg+xml" {
        return Err("it is named as an image, but is damaged or is not one".into());
    }
    match encoding_rs::UTF_8.decode(bytes).0 {
        text if text.contains('\0') => Err("it is not text, a PDF, or a PNG, JPEG, WebP or GIF image".into()),
        text if text.trim().is_empty() => Err("it is empty".into()),
        text => Ok((text_type(filename).unwrap_or("text/plain"), Some(text.into_owned()))),
    }
}

fn check_image(mime: &str, bytes: &[u8]) -> Result<(), String> {
    let whole = match mime {
        "image/png" => has_sound_chunks(bytes).is_some(),
        // The last scan has an end. An earlier one may be a thumbnail's.
        "image/jpeg" => {
            memmem::rfind(bytes, b"\xFF\xDA").is_some_and(|scan| memmem::find(&bytes[scan..], b"\xFF\xD9").is_some())
        }
        "image/gif" => bytes.ends_with(b"\0;"),
        _ => bytes[4..].first_chunk().is_some_and(|size| u32::from_le_bytes(*size) as usize + 8 <= bytes.len()),
    };
    let size = imagesize::blob_size(bytes).ok().filter(|size| whole && size.width > 0 && size.height > 0);
    let imagesize::ImageSize { width, height } = size.ok_or("the image is damaged or cut short")?;
    if width.max(height) > SIDE_PIXELS_MAX {
        return Err(format!("the image has {width} by {height} pixels, and the limit is {SIDE_PIXELS_MAX} a side"));
    }
    Ok(())
}

/// Each chunk of a PNG, up to the last, has the checksum that it should.
fn has_sound_chunks(png: &[u8]) -> Option<()> {
    let mut rest = png.get(8..)?;
    let word = |rest: &mut &[u8]| Some(u32::from_be_bytes(*rest.split_off(..4)?.first_chunk()?));
    loop {
        let length = word(&mut rest)? as usize;
        let chunk = rest.split_off(..length + 4)?;
        (word(&mut rest)? == crc32fast::hash(chunk)).then_some(())?;
        if chunk.starts_with(b"IEND") {
            return Some(());
        }
    }
}

fn pdf_text(bytes: &[u8]) -> Result<String, String> {
    let options = lopdf::LoadOptions { max_decompressed_size: Some(UNPACKED_BYTES_MAX), ..Default::default() };
    let document = lopdf::Document::load_mem_with_options(bytes, options)
        .map_err(|error| format!("the PDF is damaged ({error})"))?;
    if document.is_encrypted() {
        return Err("the PDF needs a password; attach a copy without one".into());
    }
    let mut text = String::new();
    let mut has_text = false;
    for number in document.get_pages().into_keys() {
        let pieces = document.extract_text_chunks_with_limit(&[number], UNPACKED_BYTES_MAX);
        let note = if pieces.iter().any(Result::is_err) { ", of which a part cannot be read" } else { "" };
        let page: String = pieces.into_iter().flatten().filter(|piece| !piece.is_empty()).collect();
        has_text |= !page.trim().is_empty();
        text.push_str(&format!("[page {number}{note}]\n{}\n", page.replace('\0', "").trim_end()));
        if text.len() > UNPACKED_BYTES_MAX {
            return Err(format!("the PDF has more than {} MiB of text", UNPACKED_BYTES_MAX >> 20));
        }
    }
    has_text
        .then_some(text)
        .ok_or("the PDF is damaged or has no text; if it is a scan, attach its pages as images".into())
}

/// What joins the prompt for a document.
pub fn document_note(Attachment { id, filename, mime, size, .. }: &Attachment) -> Content {
    let text = format!(
        "The user attached {filename:?} ({mime}, {size} bytes). To read its text, call read with file_path \"{SCHEME}{id}\"."
    );
    Content::Note { text }
}

pub fn image(attachment: &Attachment, bytes: &[u8]) -> Content {
    images::content(&attachment.mime, bytes, Some(attachment.filename.clone()))
}
