import configparser


def load(name: str) -> tuple[int, bool, list[str], float]:
    parser = configparser.ConfigParser()
    parser.read(f"conf/{name}.ini")
    web = parser["web"]
    hosts = [host.strip() for host in web["hosts"].split(",")]
    return int(web["port"]), web.getboolean("debug", False), hosts, float(web["timeout"])
