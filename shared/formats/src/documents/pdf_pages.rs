//! Telling what each page of a PDF is: text, a picture or blank.

use std::{collections::BTreeSet, sync::LazyLock};

use pdf_inspector::{
    DetectionConfig, OCR_REASON_INVISIBLE_TEXT_LAYER, OCR_REASON_NO_TEXT, OCR_REASON_SCANNED, PageMarkdown, PdfError,
    RegionText, ScanStrategy,
};
use regex::Regex;

use super::Unreadable;
use crate::bad_file::BadFile;

/// Larger than any page, in points.
const WHOLE_PAGE: [f32; 4] = [-1e5, -1e5, 1e5, 1e5];

/// What the library writes in plain text where a picture is.
static PICTURE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\[Image: [^\]]*\]").expect("the pattern is valid"));

pub enum Page {
    Text(String),
    /// A scan, with the text that OCR found in it.
    Recognized(String),
    /// A large picture with a few words: a cover, or a scan with a stamp.
    Captioned(String),
    /// A picture, or letters that cannot be decoded.
    Picture,
    Blank,
}

impl From<PdfError> for Unreadable {
    fn from(error: PdfError) -> Self {
        match error {
            PdfError::Encrypted => BadFile::Encrypted.into(),
            error => BadFile::damaged(error).into(),
        }
    }
}

pub fn read(bytes: &[u8]) -> Result<Vec<Page>, Unreadable> {
    let extracted = pdf_inspector::extract_pages_markdown_mem(bytes, None)?.pages;
    if extracted.is_empty() {
        return Err(BadFile::damaged("no page is found in it").into());
    }
    // The library gives no Markdown for a page that it doubts, be it blank or a scan. The plain text tells them apart.
    let doubted: Vec<u32> = extracted.iter().filter(|page| page.needs_ocr).map(|page| page.page + 1).collect();
    if doubted.is_empty() {
        return Ok(extracted.into_iter().map(|page| Page::Text(page.markdown)).collect());
    }
    let regions: Vec<_> = doubted.iter().map(|number| (number - 1, vec![WHOLE_PAGE])).collect();
    let plain = pdf_inspector::extract_text_in_regions_mem(bytes, &regions)?;
    let mut plain = plain.into_iter().flat_map(|page| page.regions);
    let without_pictures = without_pictures(bytes, &doubted);
    let page = |page: PageMarkdown| {
        if !page.needs_ocr {
            return Page::Text(page.markdown);
        }
        let is_refuted = |reason: &str| reason == OCR_REASON_SCANNED && without_pictures.contains(&(page.page + 1));
        let reason = page.ocr_reason.as_deref().filter(|reason| !is_refuted(reason));
        plain.next().map_or(Page::Picture, |plain| doubted_page(reason, &plain))
    };
    let mut pages: Vec<Page> = extracted.into_iter().map(page).collect();
    let mut unsure = numbers(&pages, |page| matches!(page, Page::Blank));
    unsure.retain(|number| !without_pictures.contains(number));
    for number in with_inline_pictures(bytes, &unsure)? {
        pages[number as usize - 1] = Page::Picture;
    }
    Ok(pages)
}

/// Pages count from 1.
pub fn numbers(pages: &[Page], is_wanted: impl Fn(&Page) -> bool) -> Vec<u32> {
    pages.iter().zip(1..).filter(|(page, _)| is_wanted(page)).map(|(_, number)| number).collect()
}

fn doubted_page(reason: Option<&str>, plain: &RegionText) -> Page {
    let has_picture = PICTURE.is_match(&plain.text);
    let text = PICTURE.replace_all(&plain.text, "").trim().to_owned();
    match reason {
        None if text.is_empty() && !has_picture && plain.ocr_reason.is_none() => Page::Blank,
        _ if text.is_empty() || plain.needs_ocr => Page::Picture,
        Some(OCR_REASON_INVISIBLE_TEXT_LAYER) => Page::Recognized(text),
        Some(OCR_REASON_SCANNED) => Page::Captioned(text),
        Some(_) => Page::Picture,
        None if has_picture => Page::Captioned(text),
        None => Page::Text(text),
    }
}

/// Those of the pages that surely draw no picture. The library counts the pictures that a page may use, and
/// LibreOffice lets every page use them all.
fn without_pictures(bytes: &[u8], numbers: &[u32]) -> BTreeSet<u32> {
    /// An object, an inline picture and a fill with a pattern.
    const MAY_DRAW_A_PICTURE: [&str; 3] = ["Do", "BI", "scn"];
    let Ok(pdf) = lopdf::Document::load_mem(bytes) else { return BTreeSet::new() };
    let ids = pdf.get_pages();
    let draws_none = |number: &u32| {
        let Some(id) = ids.get(number) else { return false };
        let Ok(content) = lopdf::content::Content::decode_strict(&pdf.get_page_content(*id)) else { return false };
        content.operations.iter().all(|operation| !MAY_DRAW_A_PICTURE.contains(&operation.operator.as_str()))
    };
    numbers.iter().copied().filter(draws_none).collect()
}

/// A picture that is written into the page's own content leaves no trace in its text.
fn with_inline_pictures(bytes: &[u8], numbers: &[u32]) -> Result<Vec<u32>, Unreadable> {
    if numbers.is_empty() {
        return Ok(vec![]);
    }
    let config = DetectionConfig { strategy: ScanStrategy::Pages(numbers.to_vec()), ..DetectionConfig::default() };
    let reasons = pdf_inspector::detect_pdf_type_mem_with_config(bytes, config)?.ocr_reasons_by_page;
    let has_picture = |number: &u32| reasons.get(number).into_iter().flatten().any(|it| it != OCR_REASON_NO_TEXT);
    Ok(numbers.iter().copied().filter(has_picture).collect())
}
