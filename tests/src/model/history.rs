//! Reading a conversation, and refusing one that a vendor would: a tool call with no result, or reasoning that
//! has not come back as it was given.

use serde_json::Value;

use super::Api;

/// What the model's reasoning is signed or sealed with.
pub const SEAL: &str = "sealed-reasoning";

/// What answered each of the model's turns. `messages` are those after the first from the user.
pub fn read(api: Api, messages: &[Value]) -> Result<Vec<String>, String> {
    let mut heard = Vec::<String>::new();
    let mut open = Vec::<&Value>::new();
    let mut is_speaking = false;
    for message in messages {
        let blocks = message["content"].as_array().filter(|_| api == Api::Messages).map_or(&[][..], Vec::as_slice);
        let is_model =
            message["role"] == "assistant" || ["reasoning", "function_call"].iter().any(|it| message["type"] == *it);
        if is_model && !is_speaking {
            let is_sealed = match api {
                Api::Messages => message["content"][0]["signature"] == SEAL,
                Api::Responses => message["encrypted_content"] == SEAL,
                Api::Chat => true,
            };
            if !is_sealed || !open.is_empty() || blocks.iter().any(|block| block["text"] == "") {
                return Err(format!("a turn lacks its reasoning, holds empty text or follows an open call: {message}"));
            }
            heard.push(String::new());
        }
        is_speaking = is_model;
        if is_model {
            let uses = blocks.iter().filter(|block| block["type"] == "tool_use" && block["input"].is_object());
            open.extend(uses.chain(message["tool_calls"].as_array().into_iter().flatten()).map(|call| &call["id"]));
            open.extend(message.get("call_id"));
            continue;
        }
        for part in if blocks.is_empty() { std::slice::from_ref(message) } else { blocks } {
            let id = ["tool_use_id", "call_id", "tool_call_id"].iter().find_map(|key| part.get(key));
            if id != (!open.is_empty()).then(|| open.remove(0)) {
                return Err(format!("this does not answer the next open call: {part}"));
            }
            let text = part.get("output").unwrap_or(&part["content"]).as_str().ok_or("a result must be text")?;
            *heard.last_mut().ok_or("the user speaks twice")? += &format!("{text}\n");
        }
    }
    if open.is_empty() && !is_speaking {
        Ok(heard)
    } else {
        Err("the conversation ends with the model's own turn".into())
    }
}
