//! A Figma file, or one node of it, as an outline of its layers: their names, sizes, layout, colours and text.

use anyhow::{Result, ensure};
use serde_json::Value;

use super::{Access, Service, Spec, items, words};

const ACCESS: Access = Access {
    name: "Figma",
    url: "https://api.figma.com",
    variable: "FIGMA_TOKEN",
    header: ("x-figma-token", ""),
    others: &[],
};
const LAYOUT: [&str; 7] =
    ["layoutMode", "itemSpacing", "paddingTop", "paddingRight", "paddingBottom", "paddingLeft", "cornerRadius"];
const TYPE: [&str; 3] = ["fontFamily", "fontSize", "fontWeight"];

pub async fn design(key: &str, node: Option<&str>) -> Result<Spec> {
    let service = Service::with_token(ACCESS)?;
    let address = format!("https://www.figma.com/design/{key}");
    // A link writes a node's id with a dash, and the API with a colon.
    let (file, source) = match node {
        Some(node) => {
            let found = service.get(&format!("/v1/files/{key}/nodes"), &[("ids", &node.replace('-', ":"))]).await?;
            (found.body, format!("{address}?node-id={}", node.replace(':', "-")))
        }
        None => (service.get(&format!("/v1/files/{key}"), &[]).await?.body, address),
    };
    let top = node.map_or(&file["document"], |node| &file["nodes"][node.replace('-', ":")]["document"]);
    ensure!(top.is_object(), "the file has no such node; copy the link to it again");
    let mut text =
        format!("Build the design \"{}\"\n\nThese are its layers, with sizes in pixels:\n", words(&file["name"]));
    outline(top, None, 0, &mut text);
    Ok(Spec { text, source })
}

fn outline(node: &Value, parent: Option<&Value>, depth: usize, text: &mut String) {
    if node["visible"] == false {
        return;
    }
    let place = &node["absoluteBoundingBox"];
    let number = |of: &Value, key: &str| of[key].as_f64().unwrap_or(0.0);
    let size = place.is_object().then(|| format!("{:.0}x{:.0}", number(place, "width"), number(place, "height")));
    let offset = parent.filter(|it| it.is_object() && place.is_object()).map(|parent| {
        format!("at {:.0},{:.0}", number(place, "x") - number(parent, "x"), number(place, "y") - number(parent, "y"))
    });
    let colours = ["fills", "strokes"].into_iter().flat_map(|kind| {
        let solid = items(&node[kind]).iter().filter(|paint| paint["type"] == "SOLID" && paint["visible"] != false);
        solid.map(move |paint| {
            let [r, g, b] = ["r", "g", "b"].map(|part| (number(&paint["color"], part) * 255.0).round() as u8);
            format!("{} #{r:02x}{g:02x}{b:02x}", kind.trim_end_matches('s'))
        })
    });
    let keys =
        LAYOUT.into_iter().map(|key| (key, &node[key])).chain(TYPE.into_iter().map(|key| (key, &node["style"][key])));
    let keys = keys.chain([("text", &node["characters"])]).filter(|(_, value)| !value.is_null());
    let facts = size.into_iter().chain(offset).chain(colours).chain(keys.map(|(key, value)| format!("{key} {value}")));
    let facts: String = facts.map(|fact| format!(", {fact}")).collect();
    *text += &format!("{}- {} {}{facts}\n", "  ".repeat(depth), words(&node["type"]), node["name"]);
    items(&node["children"]).iter().for_each(|child| outline(child, Some(place), depth + 1, text));
}
