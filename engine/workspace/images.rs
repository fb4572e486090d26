//! Scales an image down to what every provider takes. One that is refused would cost the session all its images.

use std::io::Cursor;

use base64::prelude::{BASE64_STANDARD, Engine};
use image::codecs::jpeg::JpegEncoder;
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, Limits, Rgb, RgbImage};
use tidecode_core::session::Content;

/// Claude's limit in a request with over 20 images.
const SIDE_PIXELS_MAX: u32 = 2000;
/// Claude's limit of 5 MiB counts the bytes in Base64.
const BYTES_MAX: usize = (5 << 20) / 4 * 3;
/// Enough for 8,000 pixels a side, the most that an attachment may have.
const DECODED_BYTES_MAX: u64 = 256 << 20;
const JPEG_QUALITY: u8 = 80;

struct Scaled {
    mime: &'static str,
    bytes: Vec<u8>,
    note: String,
}

/// An image for a prompt, scaled down if need be.
pub fn content(mime: &str, bytes: &[u8], filename: Option<String>) -> Content {
    let scaled = scale(bytes);
    let (mime, bytes) = scaled.as_ref().map_or((mime, bytes), |scaled| (scaled.mime, &scaled.bytes));
    Content::Image { mime: mime.to_owned(), data: BASE64_STANDARD.encode(bytes), filename }
}

/// Scales a tool's image down if need be, and then gives a note that says so.
pub fn fit(image: &mut Content) -> Option<String> {
    let Content::Image { mime, data, .. } = image else { return None };
    let scaled = scale(&BASE64_STANDARD.decode(&*data).ok()?)?;
    *mime = scaled.mime.to_owned();
    *data = BASE64_STANDARD.encode(scaled.bytes);
    Some(scaled.note)
}

/// `None` if it fits as it is, or cannot be decoded: the provider then has the last word.
fn scale(bytes: &[u8]) -> Option<Scaled> {
    let mut reader = ImageReader::new(Cursor::new(bytes)).with_guessed_format().ok()?;
    let is_photo = reader.format() == Some(ImageFormat::Jpeg);
    let mut limits = Limits::default();
    limits.max_alloc = Some(DECODED_BYTES_MAX);
    reader.limits(limits);
    let mut decoder = reader.into_decoder().ok()?;
    let (width, height) = decoder.dimensions();
    let side = width.max(height);
    if (side <= SIDE_PIXELS_MAX && bytes.len() <= BYTES_MAX) || decoder.total_bytes() > DECODED_BYTES_MAX {
        return None;
    }
    // The new file has no Exif data, so a photo's rotation must be in its pixels.
    let orientation = decoder.orientation().ok()?;
    let mut image = DynamicImage::from_decoder(decoder).ok()?;
    if side > SIDE_PIXELS_MAX {
        image = image.thumbnail(SIDE_PIXELS_MAX, SIDE_PIXELS_MAX);
    }
    image.apply_orientation(orientation);
    // PNG keeps the text of a screenshot sharp.
    let png = if is_photo { None } else { png(&image).filter(|png| png.len() <= BYTES_MAX) };
    let (mime, bytes) = match png {
        Some(png) => ("image/png", png),
        None => ("image/jpeg", jpeg(&image)?),
    };
    let note = format!("an image of {width} by {height} pixels is shown at {} by {}", image.width(), image.height());
    Some(Scaled { mime, bytes, note })
}

fn png(image: &DynamicImage) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    image.write_with_encoder(image::codecs::png::PngEncoder::new(&mut bytes)).ok()?;
    Some(bytes)
}

/// JPEG has no transparency, so the image is laid on white.
fn jpeg(image: &DynamicImage) -> Option<Vec<u8>> {
    let image = image.to_rgba8();
    let opaque = RgbImage::from_fn(image.width(), image.height(), |x, y| {
        let [red, green, blue, alpha] = image.get_pixel(x, y).0;
        Rgb([red, green, blue].map(|channel| 255 - (u16::from(255 - channel) * u16::from(alpha) / 255) as u8))
    });
    let mut bytes = Vec::new();
    opaque.write_with_encoder(JpegEncoder::new_with_quality(&mut bytes, JPEG_QUALITY)).ok()?;
    Some(bytes)
}
