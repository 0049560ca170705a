import subprocess

import pytest

from jobyard.model.errors import Refused
from tests.support.waiting import extra_data


def config(attributes, inside=""):
    task = f'<task name="Night Run" {attributes}>{inside}</task>'
    return f"<configuration><scheduledTasks>{task}</scheduledTasks></configuration>"


def procedure(connection, inside=""):
    return config(f'type="StoredProcedure" storedProcName="dbo.tidy" connectionString="{connection}"', inside)


@pytest.mark.parametrize(
    ("attributes", "schedule"),
    [
        ('time="02/03/2020 04:05" repeat="w"', {"start": "2020-02-03T04:05:00", "repeat": "weekly"}),
        ('TIME=" 2/3/2020  4:05 PM" Repeat="Hourly "', {"start": "2020-02-03T16:05:00", "repeat": "hourly"}),
        ('time="02/03/2030 04:05"', {"start": "2030-02-03T04:05:00"}),
    ],
)
def test_a_listed_task_keeps_its_start_and_repeat(imported, attributes, schedule):
    jobs = imported(f'<appSchedule><task name="SendInvoices" {attributes}/></appSchedule>').jobs
    assert jobs["send_invoices"]["schedule"] == schedule


@pytest.mark.parametrize("attributes", ['time="31/01/2020 04:05"', 'time="01/31/2020 04:05" repeat="y"', ""])
def test_a_schedule_that_cannot_be_read_is_noted_and_not_guessed(imported, attributes):
    result = imported(f'<appSchedule><task name="A" {attributes}/></appSchedule>')
    assert "schedule" not in result.job
    assert "a schedule is left out" in result.notes


def test_a_class_becomes_a_job_that_fails_and_says_what_to_port(imported):
    settings = '<settings><add key="region" value="west"/><add key="SmtpPassword" value="S3CR3T"/></settings>'
    result = imported(config('type="Custom" customType="It\'s.$(echo no)"', settings))
    ran = subprocess.run(["/bin/sh", "-c", result.job["settings"]["command"]], capture_output=True, text=True)
    assert (ran.returncode, ran.stderr) == (1, "Not ported yet: the .NET task It's.$(echo no)\n")
    assert result.job["env"] == {"region": "west", "SmtpPassword": {"secret": "night_run_smtppassword"}}
    assert "S3CR3T" not in result.toml


def test_each_schedule_and_the_timeout_are_carried_over(imported):
    schedules = """<schedule type=" interval" interval="15"/>
        <schedule type="Interval" interval="5" startTime="09:00" endTime="17:00"/>
        <SCHEDULE Type="Daily" days="Monday,  Sunday" starttime="06:30"/>
        <schedule type="Monthly" dates="2, 20" months="May" startTime="23:00" jitter="3"/>"""
    result = imported(config('timeout="7" enabled="False" priority="1"', schedules))
    assert result.job["schedule"] == [
        "@every 15m",
        {"every": "5m", "between": "09:00-17:00"},
        {"at": "06:30", "days": ["monday", "sunday"]},
        {"at": "23:00", "dates": [2, 20], "months": ["may"]},
    ]
    assert result.job["timeout"] == "7m"
    for note in ("taken as minutes", "was disabled", "priority", "jitter"):
        assert note in result.notes


def test_a_web_service_becomes_a_soap_call(imported):
    attributes = 'type="WebService" webServiceUrl="https://example.org/a.asmx" webMethod="Go" timeout="20"'
    job = imported(config(attributes, '<settings><add key="depth" value="2"/></settings>')).job
    assert job["uses"] == "web.call"
    assert job["settings"] == {
        "wsdl": "https://example.org/a.asmx?WSDL",
        "operation": "Go",
        "arguments": {"depth": "2"},
        "timeout": "20m",
    }


@pytest.mark.parametrize(
    ("connection", "url"),
    [
        ("Server=db;Database=erp;User Id=app;Password=S3CR3T", "app@db/erp"),
        (
            "data source = tcp:db,1444; Initial Catalog=erp; UID=a@b; PWD='x;Server=S3CR3T';",
            "a%40b@db:1444/erp",
        ),
        (r"Server=.\Express;Database=erp;uid=app;Password=x;S3CR3T=1", r"app@localhost\express/erp"),
    ],
)
def test_a_stored_procedure_keeps_its_password_out_of_the_output(imported, connection, url):
    result = imported(procedure(connection, '<settings><add key="@Days" value="9"/></settings>'))
    assert result.job["settings"] == {
        "url": f"mssql+pymssql://{url}",
        "password": {"secret": "night_run_password"},
        "procedure": "dbo.tidy",
        "parameters": {"Days": "9"},
    }
    assert "S3CR3T" not in result.toml.upper()


@pytest.mark.parametrize(
    ("connection", "note"),
    [
        ("Server=db;Integrated Security=SSPI", "Windows account"),
        ("Server=db;Encrypt=True", "encrypt"),
        (r"Server=(localdb)\dev", "dbo.tidy cannot be called"),
    ],
)
def test_what_a_connection_loses_is_noted(imported, connection, note):
    assert note in imported(procedure(connection)).notes


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_xml_reads_the_same_in_any_encoding_whatever_it_declares(imported, encoding):
    text = config('customType="Données"')
    saved = f'\r\n<?xml version="1.0" encoding="utf-16"?>\r\n{text}'.encode(encoding)
    assert imported(saved).toml == imported(text).toml


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('<!DOCTYPE a [<!ENTITY x "xx"><!ENTITY y "&x;&x;">]><appSchedule>&y;</appSchedule>', "DOCTYPE"),
        ("\n<appSchedule>\n<task></appSchedule>", "line 3: this is not valid XML"),
        ("<a>" * 1000, "nested"),
        ("<html/>", "no <task>"),
    ],
    ids=["entities", "broken", "deep", "other"],
)
def test_bad_xml_is_refused(imported, text, cause):
    with pytest.raises(Refused, match=cause):
        imported(text)


@pytest.mark.parametrize(("name", "jobs"), [("crontab", 4), ("tasks.xml", 4), ("app.config", 3)])
def test_each_sample_file_becomes_valid_jobs(imported, name, jobs):
    assert len(imported((extra_data("legacy") / name).read_bytes()).jobs) == jobs
