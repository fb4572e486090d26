//! Images that are too large for a provider.

use std::io::Cursor;

use base64::prelude::{BASE64_STANDARD, Engine};
use image::{ImageFormat, RgbImage};
use serde_json::json;

use crate::support::{Reply, Request, Sandbox, assert_contains};

fn encoded(image: &RgbImage, format: ImageFormat) -> Vec<u8> {
    let mut bytes = Cursor::new(Vec::new());
    image.write_to(&mut bytes, format).unwrap();
    bytes.into_inner()
}

pub fn png(width: u32, height: u32) -> Vec<u8> {
    encoded(&RgbImage::new(width, height), ImageFormat::Png)
}

/// The media type and the bytes of the last image in a request of Chat Completions.
fn last_image(request: &Request) -> (String, Vec<u8>) {
    let parts = request.json()["messages"].as_array().unwrap().iter().filter_map(|it| it["content"].as_array());
    let url = parts.flatten().filter_map(|part| part["image_url"]["url"].as_str()).next_back().unwrap();
    let (mime, data) = url.strip_prefix("data:").unwrap().split_once(";base64,").unwrap();
    (mime.to_owned(), BASE64_STANDARD.decode(data).unwrap())
}

fn size(request: &Request) -> (String, u32, u32) {
    let (mime, bytes) = last_image(request);
    let image = image::load_from_memory_with_format(&bytes, ImageFormat::from_mime_type(&mime).unwrap()).unwrap();
    (mime, image.width(), image.height())
}

#[test]
fn a_large_image_is_scaled_down_and_a_small_one_keeps_its_bytes() {
    let read = |name| Reply::call("read", json!({"file_path": name}));
    let sandbox = Sandbox::replies([read("wide.png"), read("small.png"), Reply::text("ok")]);
    sandbox.write("wide.png", png(4000, 40));
    sandbox.write("small.png", png(2000, 3));
    sandbox.write("tall.jpg", encoded(&RgbImage::new(30, 3000), ImageFormat::Jpeg));
    sandbox.run(&["run", "-f", "tall.jpg", "Look"]).success();
    assert_eq!(size(&sandbox.model.request(0)), ("image/jpeg".into(), 20, 2000));
    assert_eq!(size(&sandbox.model.request(1)), ("image/png".into(), 2000, 20));
    assert!(sandbox.model.request(1).contains("4000 by 40 pixels is shown at 2000 by 20"));
    assert_eq!(last_image(&sandbox.model.request(2)).1, png(2000, 3));
}

#[test]
fn an_image_of_too_many_bytes_becomes_a_jpeg() {
    let sandbox = Sandbox::replies([Reply::text("ok")]);
    let mut random = fastrand::Rng::with_seed(1);
    let noise = RgbImage::from_fn(1200, 1200, |_, _| [random.u8(..), random.u8(..), random.u8(..)].into());
    let url = format!("data:image/png;base64,{}", BASE64_STANDARD.encode(encoded(&noise, ImageFormat::Png)));
    assert!(url.len() > 5 << 20);
    let server = sandbox.serve();
    let prompt = json!({"parts": [{"type": "text", "text": "Look"}, {"type": "file", "url": url}]});
    server.post(&format!("/session/{}/message", server.create_session()), prompt);
    let request = sandbox.model.request(0);
    assert_eq!(size(&request), ("image/jpeg".into(), 1200, 1200));
    assert!(request.body.len() < 5 << 20);
}

#[test]
fn a_model_that_takes_no_images_is_sent_none() {
    let sandbox = Sandbox::replies([Reply::text("ok")]);
    sandbox.configure(json!({"provider": {"zai": {"options": {"baseURL": sandbox.model.base_url()}}}}));
    sandbox.write("shot.png", png(4, 4));
    sandbox.run(&["run", "-m", "zai/glm-5.3", "-f", "shot.png", "Look"]).success();
    assert_contains(&sandbox.model.request(0).prompt(), "An image was here");
    assert!(!sandbox.model.request(0).contains("image_url"));
}
