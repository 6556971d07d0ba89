//! Starting a batch on the web page, reading and saving its results, and going on from its failures.

use std::fs;

use muster_tests::{Browser, Fleet, Model, Reply, Sandbox, assert_has, assert_lacks, project, wait_for};
use serde_json::{Value, json};

use crate::{
    page::{id, ui},
    users::Company,
};

/// The run that the browser has come to, unless that is `earlier`.
fn opened_run(browser: &Browser, earlier: &str) -> String {
    wait_for("a run", || {
        let address = browser.value("location.hash");
        address.as_str()?.strip_prefix("#/runs/").filter(|run| *run != earlier).map(Into::into)
    })
}

/// It refuses ticket 4 until it is asked kindly.
fn router() -> Model {
    Model::new(|call| {
        let subject = call.plain_subject();
        let number: u32 = subject.rsplit(' ').next().unwrap().parse().unwrap();
        match number == 4 && !subject.contains("kindly") {
            true => Reply::error(400, "invalid_request_error", "too rude"),
            false => Reply::output(json!({"team": if number > 9 { "<b>loans</b>" } else { "=cards" }, "days": number})),
        }
    })
}

#[test]
fn a_user_tries_a_table_runs_the_rest_goes_on_with_the_failures_and_saves_it_all() {
    let model = router();
    let mut company = Company::of(
        json!([{"name": "ada", "role": "run"}, {"name": "bo", "role": "run"}, {"name": "audit", "role": "read"}]),
    );
    company.fleet.add_worker(&model, &[]);
    let ada = company.user("ada");
    let as_excel_saves = (1..=12).fold("\u{feff}Ticket text;note\r\n".to_owned(), |rows, number| {
        format!("{rows}ticket {number};\"{}\"\r\n", "a; b ".repeat(50))
    });
    ada.write("tickets [1].csv", as_excel_saves);
    let browser = Browser::open(&format!("{}/#token=ada-token", company.fleet.url));

    browser.click("New batch");
    browser.drop_on(".drop", &[ada.path("tickets [1].csv")]);
    browser.shows(&["ada · run", "has 12 rows and 2 columns", "ticket 5\ta; b"]);
    browser.fill("Instruction", "Route: {Tiket text}");
    browser.click("Add a field");
    browser.fill("Name of field 1", "team");
    browser.choose("Type of field 1", "One of");
    browser.fill("Choices of field 1", "=cards, <b>loans</b>, no");
    browser.click("Add a field");
    browser.fill("Name of field 2", "days");
    browser.choose("Type of field 2", "Whole number");
    browser.fill("model", "openai/worker");
    browser.click("Try five rows");
    browser.shows(&["Give a budget"]);
    browser.fill("usd", "50");
    browser.click("Try five rows");
    browser.shows(&["did you mean Ticket text?"]);
    browser.replace("Instruction", "Route: ");
    browser.click("{Ticket text}");
    browser.click("Try five rows");
    let first = opened_run(&browser, "");
    browser.shows(&["Forecast for the whole run: about", "1 to 5 of 5", "of a budget of $50.00"]);
    assert_eq!(model.count(), 5);

    browser.click("Run the rest");
    browser.click("Edit the instruction and go on with these");
    browser.shows(&["too rude", "is kept"]);
    browser.replace("Instruction", "Route kindly: {Ticket text}");
    browser.click("Go on with only those");
    let run = opened_run(&browser, &first);
    ada.muster(&["cancel", &first, "--delete"]).exits(0);
    browser.shows(&["12 of 12", "results of an earlier run", "1 to 12 of 12"]);
    assert_eq!(model.count(), 12 + 1, "only the refused row is asked twice");

    let cell = |column: &str| {
        let at = format!("[...it.querySelectorAll('th')].findIndex((th) => th.innerText == '{column}')");
        browser.value(&format!(
            "((it) => it.querySelectorAll('td')[{at}].innerText)(document.querySelector('[aria-label=Results]'))"
        ))
    };
    browser.click("output.days");
    wait_for("the sort", || (browser.count("[aria-sort=ascending]") == 1).then_some(()));
    browser.click("output.days");
    wait_for("the largest first", || (cell("output.days") == "12").then_some(()));
    browser.choose("Column to filter", "in output.team");
    browser.fill("Filter Results", "CARDS");
    browser.shows(&["1 to 9 of 9"]);
    assert_eq!((cell("output.days"), browser.count("b")), (json!("9"), 0));

    for (button, format) in [("CSV", "csv"), ("XLSX", "xlsx"), ("JSONL", "jsonl"), ("HTML report", "html")] {
        let name = format!("{run}.{format}");
        ada.muster(&["result", &run, "--out", &name]).exits(0);
        assert!(browser.download(button, &name) == fs::read(ada.path(&name)).unwrap(), "{name} is not the CLI's");
    }
    assert_has(ada.read(format!("{run}.csv")), &["output.team,output.days", "'=cards,1"]);
    let again = ada.run(String::from_utf8(browser.download("Job file", &format!("{run}.yaml"))).unwrap(), 0);
    assert_eq!(again["result"], ada.status(&run)["result"]);

    browser.click("New batch");
    browser.drop_on(".drop", &[ada.path(format!("{run}.xlsx"))]);
    browser.shows(&["has 12 rows and 9 columns", "{output.team}"]);

    let copy = format!("/v1/runs/{run}/copy");
    assert_eq!(company.ask("bo", &copy, Some(&json!({}))).0, 404);
    for path in [&copy, "/v1/files?name=a.txt"] {
        assert_eq!(company.ask("audit", path, Some(&json!({}))).0, 403);
    }
    let reader = Browser::open(&format!("{}/#token=audit-token", company.fleet.url));
    reader.go(&format!("{}/#/new", company.fleet.url));
    assert_lacks(reader.shows(&["cannot start a run"]), &["Try five"]);
}

#[test]
fn muster_ui_reads_what_the_cli_reads_and_hosts_a_pilot_that_is_changed_and_tried_again() {
    let model = Model::echoing();
    let user = Sandbox::with(&model);
    user.settings("model: openai/m").write("old.csv", b"name\r\nZo\xeb\r\n").write("broken.xlsx", "not a workbook");
    fs::File::create(user.path("huge.csv")).unwrap().set_len(257 << 20).unwrap();
    for name in ["invoice-paper.pdf", "invoice-catering.docx"] {
        user.write(format!("inputs/{name}"), fs::read(project("examples/documents/inputs").join(name)).unwrap());
    }
    (1..=5).for_each(|number| _ = user.write(format!("inputs/notes/{number}.txt"), format!("note {number}")));
    user.write("inputs/.hidden", "x").write("inputs/torn.pdf", "%PDF-1.4 torn");
    let (_ui, _page, browser) = ui(&user);
    browser.click("Start a batch.");

    browser.fill("files", user.path("huge.csv").to_str().unwrap());
    browser.shows(&["huge.csv is 257 MiB, and the limit for a file here is 256 MiB"]);
    for table in ["broken.xlsx", "old.csv"] {
        let said = user
            .write("job.yaml", format!("task: t\neach: {{rows: {table}}}"))
            .muster(&["run", "job.yaml"])
            .exits(2)
            .stderr;
        let cause = said.split_once(&format!("`{table}` ")).unwrap().1.lines().next().unwrap().replace('`', "");
        browser.drop_on(".drop", &[user.path(table)]);
        browser.shows(&[&cause]);
    }
    browser.fill("encoding", &format!("windows-1252{}", Browser::ENTER));
    browser.shows(&["Zoë", "Run 1 row"]);

    browser.drop_on(".drop", &[user.path("inputs")]);
    browser.shows(&["8 files", "inputs/torn.pdf cannot be read"]);
    browser.fill("Instruction", "Describe it");
    browser.fill("tokens", "900000");
    browser.click("Try five files");
    let first = opened_run(&browser, "");
    browser.click("Change the job and try again");
    browser.replace("Instruction", "Sum it up");
    browser.click("Try five again");
    let run = opened_run(&browser, &first);
    browser.click("Run the rest");
    browser.shows(&["7 of 7", "1 to 8 of 8", "unreadable"]);
    assert_eq!((model.count(), &user.status(&first)["status"]), (5 + 7, &json!("cancelled")));

    let prompts =
        |calls: Vec<muster_tests::Call>| std::collections::BTreeSet::from_iter(calls.into_iter().map(|call| call.user));
    let from_the_page = prompts(model.calls_about("Sum it up"));
    user.write("job.yaml", browser.download("Job file", &format!("{run}.yaml"))).muster(&["run", "job.yaml"]);
    assert_eq!((model.count(), from_the_page.len()), (5 + 7 + 7, 7));
    assert_eq!(prompts(model.calls_about("Sum it up")), from_the_page);
}

#[test]
fn a_run_that_stops_before_it_checks_its_kept_results_hands_them_on() {
    let model = router();
    let mut fleet = Fleet::default();
    fleet.add_worker(&model, &[]);
    let user = fleet.user();
    user.write("t.csv", "text\nticket 1\nticket 2\nticket 4\n");
    let first =
        user.run("task: 'Route {text}'\nmodel: openai/m\ntolerate: 1\neach: {rows: t.csv, schema: {type: object}}", 3);
    let go_on = |run: &str, change: &dyn Fn(&mut Value)| {
        let mut copy =
            serde_json::from_str(&fleet.post(&format!("/v1/runs/{run}/copy"), &json!({"keep": true})).1).unwrap();
        change(&mut copy);
        assert_eq!(fleet.post("/v1/runs", &copy).0, 201);
        copy["run"].as_str().unwrap().to_owned()
    };

    let stopped = go_on(id(&first), &|copy| copy["plan_only"] = json!(true));
    user.watch(&stopped, 4);
    let last = go_on(&stopped, &|copy| copy["job"]["task"] = json!("Route kindly {text}"));

    assert_eq!((&user.watch(&last, 0)["kept"], model.count()), (&json!(2), 3 + 1));
}

#[test]
fn a_table_of_many_pages_is_filtered_and_sorted_as_a_whole() {
    let fleet = Fleet::default();
    let user = fleet.user();
    let rows =
        (0..25_000).map(|row| format!("{},{}\n", row * 7919 % 25_000, if row % 2 == 0 { "even" } else { "odd" }));
    user.write("t.csv", "n,status\n".to_owned() + &rows.collect::<String>());
    let run = user.submit("task: t\nmodel: openai/m\neach: {rows: t.csv, batch: 20}");
    let view = |query: &str| {
        let table = fleet.json(&format!("/v1/runs/{run}/table?limit=2&{query}"));
        let at = table["columns"].as_array().unwrap().iter().position(|column| column["name"] == "n").unwrap();
        json!([table["total"], table["rows"][0][at], table["rows"][1][at]])
    };

    assert_eq!(view("offset=1"), json!([25_000, "7919", "15838"]));
    assert_eq!(view("sort=row.n&offset=10999"), json!([25_000, "10999", "11000"]));
    assert_eq!(view("sort=row.n&descending=true&column=row.status&filter=even"), json!([12_500, "24998", "24996"]));
    assert_eq!(view("filter=odd&offset=12499"), json!([12_500, "17081", null]));
    assert_has(
        fleet.json(&format!("/v1/runs/{run}/table?sort=n"))["error"].as_str().unwrap(),
        &["`n` is not a column"],
    );
}
