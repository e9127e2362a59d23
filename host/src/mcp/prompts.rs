//! A few ways to start work with a database.

use rmcp::{
    ErrorData,
    model::{GetPromptRequestParams, GetPromptResult, Prompt, PromptArgument, PromptMessage, Role},
};

/// A name, a description, the argument that it needs, and a text with `{}` for that.
const PROMPTS: [(&str, &str, Option<&str>, &str); 3] = [
    (
        "explore",
        "Get to know a database",
        None,
        "Tell me what this database holds. List its tables, describe the main ones together to see how they join, and profile the largest. End with five questions that it could answer.",
    ),
    (
        "answer",
        "Answer a question from the data",
        Some("question"),
        "Answer this from the database: {}\n\nSearch the tables with the question's words, and describe the hits together. Profile a table before you guess a literal. Aggregate in SQL, and show me the query beside the answer.",
    ),
    (
        "tune",
        "Find out why a query is slow",
        Some("sql"),
        "Find out why this query is slow:\n\n{}\n\nRead its plan with sql_explain, and measure it if that looks affordable. Compare any full scan or bad estimate with the tables' indexes. Propose a rewrite or an index, and change nothing.",
    ),
];

pub fn list() -> Vec<Prompt> {
    let prompt = |(name, description, needed, _): (&str, &str, Option<&str>, &str)| {
        let needed = needed.map(|name| PromptArgument::new(name).with_required(true));
        Prompt::new(
            name,
            Some(description),
            Some(needed.into_iter().chain([PromptArgument::new("connection")]).collect()),
        )
    };
    PROMPTS.map(prompt).into()
}

pub fn get(request: &GetPromptRequestParams) -> Result<GetPromptResult, ErrorData> {
    let invalid = |message: String| ErrorData::invalid_params(message, None);
    let given = |name: &str| request.arguments.as_ref()?.get(name)?.as_str().filter(|text| !text.is_empty());
    let (_, _, needed, text) = PROMPTS
        .into_iter()
        .find(|(name, ..)| *name == request.name)
        .ok_or_else(|| invalid(format!("there is no prompt `{:.100}`", request.name)))?;
    let value =
        needed.map(|name| given(name).ok_or_else(|| invalid(format!("`{name}` is required")))).transpose()?;
    let connection = given("connection").map(|name| format!(" Use the connection `{name}`."));
    let text = text.replace("{}", value.unwrap_or_default()) + &connection.unwrap_or_default();
    Ok(GetPromptResult::new(vec![PromptMessage::new_text(Role::User, text)]))
}
