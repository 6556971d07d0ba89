//! A fleet of separate processes. Each has its own folder and home, so none shares a disk with another.

use std::path::PathBuf;

use serde_json::Value;

use crate::{Model, Nats, Process, RUNTIME, Sandbox, wait_until};

const TOKEN: &str = "fleet-token";

pub struct Fleet {
    pub nats: Vec<Nats>,
    /// The first coordinator's API.
    pub url: String,
    pub coordinators: Vec<Process>,
    pub workers: Vec<Process>,
    /// For every coordinator and worker.
    pub variables: Vec<(&'static str, String)>,
    /// Where the binaries of the next processes are, if they are not this checkout's.
    pub release: Option<PathBuf>,
    places: Vec<Sandbox>,
}

impl Default for Fleet {
    /// A default nats-server and one coordinator, with no workers.
    fn default() -> Self {
        Self::on(vec![Nats::default()], vec![])
    }
}

impl Fleet {
    /// Starts the servers and one coordinator.
    pub fn on(nats: Vec<Nats>, variables: Vec<(&'static str, String)>) -> Self {
        Self::of_release(None, nats, variables)
    }

    pub fn of_release(
        release: Option<PathBuf>,
        mut nats: Vec<Nats>,
        mut variables: Vec<(&'static str, String)>,
    ) -> Self {
        nats.iter_mut().filter(|node| node.process.is_none()).for_each(Nats::start);
        variables.insert(0, ("MUSTER_NATS", nats.iter().map(Nats::url).collect::<Vec<_>>().join(",")));
        let mut fleet = Self {
            nats,
            url: String::new(),
            coordinators: vec![],
            workers: vec![],
            variables,
            release,
            places: vec![],
        };
        fleet.url = fleet.add_coordinator();
        fleet.coordinators[0].said("leading");
        fleet
    }

    fn start(&mut self, place: Sandbox, program: &str, args: &[&str]) -> Process {
        let place = self.variables.iter().fold(place, |place, (name, value)| place.set(name, value));
        let process = match &self.release {
            Some(folder) => Process::start(place.command(folder.join(program)).args(args)),
            None => place.start(program, args),
        };
        self.places.push(place);
        process
    }

    /// Returns its API's address.
    pub fn add_coordinator(&mut self) -> String {
        self.add_coordinator_at("127.0.0.1:0")
    }

    pub fn add_coordinator_at(&mut self, address: &str) -> String {
        self.add_coordinator_in(Sandbox::default(), address)
    }

    pub fn add_coordinator_in(&mut self, place: Sandbox, address: &str) -> String {
        let place = place.set("MUSTER_TOKEN", TOKEN);
        let mut coordinator = self.start(place, "muster-coordinator", &["--listen", address]);
        let url = address_of(&mut coordinator);
        self.coordinators.push(coordinator);
        url
    }

    /// Returns once it is working, whether or not a coordinator leads.
    pub fn start_worker(&mut self, model: &Model, args: &[&str]) -> &mut Process {
        let mut worker = self.start(Sandbox::with(model), "muster-worker", args);
        worker.said("working");
        self.workers.push(worker);
        self.workers.last_mut().unwrap()
    }

    /// Returns the address of its metrics, once the coordinator has heard from it.
    pub fn add_worker(&mut self, model: &Model, args: &[&str]) -> String {
        let worker = self.start_worker(model, args);
        let url = address_of(worker);
        let announced = worker.said("name");
        let name = announced.trim_start_matches(['=', ':', '"']).split('"').next().unwrap();
        wait_until("the worker to join", || self.get(&format!("{}/v1/workers", self.url)).1.contains(name));
        url
    }

    pub fn json(&self, path: &str) -> Value {
        serde_json::from_str(&self.get(&format!("{}{path}", self.url)).1).unwrap()
    }

    /// The first coordinator's.
    pub fn metrics(&self) -> String {
        Self::request(&format!("{}/metrics", self.url), None, None).1
    }

    /// A user with the fleet's token and no model key.
    pub fn user(&self) -> Sandbox {
        Sandbox::default().set("MUSTER_SERVER", &self.url).set("MUSTER_TOKEN", TOKEN)
    }

    pub fn get(&self, url: &str) -> (u16, String) {
        Self::request(url, Some(TOKEN), None)
    }

    pub fn post(&self, path: &str, body: &Value) -> (u16, String) {
        Self::request(&format!("{}{path}", self.url), Some(TOKEN), Some(body))
    }

    pub fn delete(&self, path: &str) -> u16 {
        Self::send("delete", &format!("{}{path}", self.url), Some(TOKEN), None).0
    }

    pub fn request(url: &str, token: Option<&str>, body: Option<&Value>) -> (u16, String) {
        Self::send(if body.is_some() { "post" } else { "get" }, url, token, body)
    }

    pub fn send(method: &str, url: &str, token: Option<&str>, body: Option<&Value>) -> (u16, String) {
        RUNTIME.block_on(async {
            let http = muster_service::http_client(url).no_proxy().build().unwrap();
            let request = http.request(method.to_uppercase().parse().unwrap(), url);
            let request = body.into_iter().fold(request, reqwest::RequestBuilder::json);
            let response = token.into_iter().fold(request, reqwest::RequestBuilder::bearer_auth).send().await.unwrap();
            (response.status().as_u16(), response.text().await.unwrap())
        })
    }
}

/// Reads a log line of either format.
fn address_of(process: &mut Process) -> String {
    process.said("listening on ").split('"').next().unwrap().into()
}
