use encoding_rs::{UTF_8, WINDOWS_1252};

use super::*;
use crate::fixtures::{
    bytes, first_half, {self},
};

fn read_as(name: &str, bytes: &[u8]) -> Result<Document, Unreadable> {
    read(Kind::of(name).unwrap(), bytes, UTF_8)
}

fn document(name: &str) -> Document {
    read_as(name, &bytes(name)).unwrap()
}

#[track_caller]
fn assert_holds_in_order(document: &Document, parts: &[&str]) {
    let Content::Text(text) = &document.content else { panic!("{document:?}") };
    let mut rest = text.as_str();
    for part in parts {
        rest = rest.split_once(part).unwrap_or_else(|| panic!("{part:?} is not in its place in {text:?}")).1;
    }
}

#[test]
fn the_extension_gives_the_kind() {
    assert_eq!(Kind::of("a.b/Report.PDF"), Some(Kind::Pdf));
    assert_eq!(Kind::of("index.htm"), Some(Kind::Html));
    assert_eq!(Kind::of("photo.JPeG"), Some(Kind::Image));
    assert_eq!(Kind::of("pdf"), None);
    assert_eq!(Kind::of("notes.txt"), None);
}

#[test]
fn a_pdf_keeps_its_headings_tables_and_page_numbers() {
    let parts = ["[page 1]\n", "# Quarterly report", "|North|120|4,800|", "[page 2]\n", "# Outlook", "opens in March."];
    assert_holds_in_order(&document("report.pdf"), &parts);
}

#[test]
fn a_pdf_that_opens_without_a_password_is_read() {
    assert_eq!(document("restricted.pdf"), document("report.pdf"));
}

#[test]
fn a_blank_page_does_not_make_a_scan() {
    let report = document("blank-page.pdf");
    assert_holds_in_order(&report, &["opens in March.", "[page 3]\n"]);
    assert_eq!(report.warnings, ["has no text on page 3"]);
}

#[test]
fn a_picture_on_another_page_does_not_make_a_blank_page_a_scan() {
    assert_holds_in_order(&document("logo-and-blank-page.pdf"), &["Revenue rose", "[page 2]\n\n[page 3]", "in March."]);
}

#[test]
fn one_scanned_page_makes_the_whole_pdf_an_attachment() {
    for (name, pages) in [("scan.pdf", 1), ("part-scan.pdf", 3), ("stamped-scan.pdf", 1), ("inline-picture.pdf", 2)] {
        assert_eq!(document(name).content, Content::Attachment(Attachment::Pdf { pages }), "{name}");
    }
}

#[test]
fn a_scan_with_a_text_layer_is_read_by_it() {
    let scan = document("searchable-scan.pdf");
    assert_holds_in_order(&scan, &["[page 1]\n\nDelivery note 4471", "Twelve boxes received."]);
    assert!(scan.warnings[0].contains("OCR"));
}

#[test]
fn a_report_too_long_to_attach_is_not_refused_for_its_cover() {
    let report = document("long-report.pdf");
    assert_holds_in_order(&report, &["[page 1]\n\nAnnual report", "[page 102]\n\nRevenue rose"]);
    assert_eq!(report.warnings, ["is mostly a picture on page 1, which the model will not see"]);
}

#[test]
fn a_word_processors_document_keeps_its_headings_and_tables() {
    for name in ["report.docx", "report.doc", "report.odt"] {
        let report = document(name);
        assert_holds_in_order(&report, &["# Quarterly report", "| North | 120 | 4,800 |", "## Outlook"]);
        assert!(report.warnings.is_empty());
    }
}

#[test]
fn slides_are_numbered_in_the_order_that_they_are_shown() {
    // The slide with the picture was made last and then moved.
    let slides = document("slides.pptx");
    let parts = ["[slide 1]\n", "Launch plan", "in May.", "[slide 2]\n", "[slide 3]\n", "Budget", "| Design | 1,200 |"];
    assert_holds_in_order(&slides, &parts);
    assert_eq!(slides.warnings, ["has 1 picture that the model will not see"]);
}

#[test]
fn a_workbook_gives_all_its_sheets() {
    assert_holds_in_order(&document("sales.xlsx"), &["Sales", "| 00007 |", "Returns", "Wrong size"]);
}

#[test]
fn a_web_page_gives_only_what_it_shows() {
    let expected = "# Returns policy\n\nReturn any item within 30 days, café vouchers excepted.\n\n\
                    | Item | Refund |\n| - | - |\n| Unopened | 100% |\n";
    assert_eq!(document("page.html").content, Content::Text(expected.into()));
}

#[test]
fn a_web_page_that_word_saved_keeps_its_table_and_loses_its_embedded_picture() {
    let html = b"<img src='data:image/png;base64,AAAA' alt=Logo>\
                 <table><tr><td><p>Item<td><p>Price<tr><td><p>Caf\xE9<p>au lait<td>3|4</table>";
    let expected = "Logo\n\n| Item | Price |\n| - | - |\n| Café au lait | 3\\|4 |\n";
    assert_eq!(read(Kind::Html, html, WINDOWS_1252).unwrap().content, Content::Text(expected.into()));
}

#[test]
fn an_images_media_type_comes_from_its_bytes() {
    for (name, media_type) in [("photo.png", "image/png"), ("photo.jpg", "image/jpeg")] {
        let image = Attachment::Image { media_type: media_type.into(), width: 64, height: 48 };
        assert_eq!(read_as("photo.gif", &bytes(name)).unwrap().content, Content::Attachment(image));
    }
}

#[test]
fn what_a_provider_would_refuse_is_refused_first() {
    let mut wide = bytes("photo.png");
    wide[16..20].copy_from_slice(&8001u32.to_be_bytes());
    assert!(matches!(read_as("a.png", &wide), Err(Unreadable::ImageTooWide { width: 8001, height: 48 })));

    let heavy = [bytes("photo.png"), vec![0; 7 * MB]].concat();
    assert!(matches!(read_as("a.png", &heavy), Err(Unreadable::ImageTooLarge)));

    let long = bytes("long-scan.pdf");
    assert!(matches!(read_as("a.pdf", &long), Err(Unreadable::ScanTooLong { page: 1, pages: 101 })));
}

#[test]
fn each_unreadable_file_gets_its_own_cause() {
    for (name, bytes, cause) in [
        ("a.pdf", vec![], "it is empty"),
        ("a.pdf", bytes("locked.pdf"), "it is encrypted"),
        ("a.docx", bytes("locked.docx"), "it is encrypted"),
        ("a.pptx", bytes("locked.docx"), "it is encrypted"),
        ("a.pdf", first_half("report.pdf"), "it is cut short"),
        ("a.docx", first_half("report.docx"), "it is cut short"),
        ("a.png", first_half("photo.png"), "it is cut short"),
        ("a.jpg", first_half("photo.jpg"), "it is cut short"),
        ("a.doc", first_half("report.doc"), "it is damaged"),
        ("a.pdf", b"%PDF-1.4\nnothing\nstartxref\n0\n%%EOF".into(), "it is damaged"),
        ("a.pptx", fixtures::with_damaged_part("slides.pptx", "ppt/slides/slide2.xml"), "it is damaged"),
        ("a.docx", fixtures::zip_bomb(2), "it unpacks to more than the limit of 1 GiB"),
        ("a.docx", bytes("pictures.docx"), "it holds only pictures; save it as PDF"),
        ("a.docx", bytes("report.pdf"), "it is really a PDF; rename it to end in .pdf"),
        ("a.docx", bytes("report.doc"), "it is really a Word document; rename it to end in .doc"),
        ("a.pdf", bytes("page.html"), "it is really a web page"),
        ("a.html", bytes("photo.png"), "it is really a PNG"),
        ("a.pdf", b"Some notes".into(), "it is not a PDF"),
        ("a.png", b"Some notes".into(), "it is not a PNG"),
        ("a.html", b"<p>Caf\xE9".into(), "it is not UTF-8 text"),
        ("a.html", b"<script>draw()</script>".into(), "it has no text"),
    ] {
        let message = read_as(name, &bytes).unwrap_err().to_string();
        assert!(message.starts_with(cause), "{name}: {message:?} is not {cause:?}");
    }
}
