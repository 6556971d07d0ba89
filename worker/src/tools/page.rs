//! A web page as clean text.

use html2text::render::RichAnnotation;
use indexmap::IndexMap;
use reqwest::Url;

/// Wide enough to leave most paragraphs whole, and narrow enough to page by lines.
const WIDTH: usize = 2000;

/// Its text without markup, scripts or styles, and the words of each link by its address.
pub fn clean(html: &str, url: &Url) -> anyhow::Result<(String, IndexMap<String, String>)> {
    let reader = html2text::config::rich().raw_mode(true).allow_width_overflow();
    let lines = reader.lines_from_read(html.as_bytes(), WIDTH)?;
    let mut text = String::new();
    let mut links = IndexMap::<String, String>::new();
    for line in &lines {
        let start = text.len();
        for part in line.tagged_strings() {
            text += &part.s;
            let target = part
                .tag
                .iter()
                .find_map(|tag| if let RichAnnotation::Link(to) = tag { url.join(to).ok() } else { None });
            if let Some(mut target) = target.filter(|target| matches!(target.scheme(), "http" | "https")) {
                target.set_fragment(None);
                if target != *url {
                    links.entry(target.into()).or_insert_with(|| part.s.trim().into());
                }
            }
        }
        text.truncate(start + text[start..].trim_end().len());
        if !text.is_empty() && !text.ends_with("\n\n") {
            text.push('\n');
        }
    }
    Ok((text, links))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_page_keeps_its_words_and_links_and_loses_its_markup() {
        let html = "<title>T</title><style>p {}</style><script>run()</script><h1>Café</h1><p>One &amp; <b>two</b>, <a href='../b#c'>there</a>.<table><tr><td>cell</table><a href='javascript:x'>no</a>";
        let (text, links) = super::clean(html, &"https://example.org/a/a".parse().unwrap()).unwrap();
        assert_eq!(text.split_whitespace().collect::<Vec<_>>().join(" "), "# Café One & two, there. cell no");
        assert_eq!(Vec::from_iter(links), [("https://example.org/b".into(), "there".into())]);
    }
}
