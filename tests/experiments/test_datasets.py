import pandas
import pytest

from evalmesh.experiments import Application, Dataset, NewDatasetItem, NotFound, Project


def test_names():
    project = Project.get_or_create(name="support")
    one, other = (Application.get_or_create(name=name, project_id=project.id) for name in "ab")
    dataset = Dataset.create(name="refunds", application_id=one.id, description="Hard cases")
    with pytest.raises(ValueError, match="get_or_create"):
        Dataset.create(name="refunds", application_id=one.id)
    assert Dataset.get_or_create(name="refunds", application_id=one.id) == dataset
    assert Dataset.get_by_name(name="refunds").description == "Hard cases"
    Dataset.create(name="refunds", application_id=other.id)
    with pytest.raises(ValueError, match="Several"):
        Dataset.get_by_name(name="refunds")
    assert Dataset.list(application_id=one.id) == [dataset]
    dataset.delete()
    with pytest.raises(NotFound):
        Dataset.get_by_name(name="refunds", application_id=one.id)


def test_imports_agree(tmp_path):
    row = {"q": "0042", "a": "NA", "tier": "3.10", "hint": "None"}
    (tmp_path / "rows.csv").write_bytes(b"\xef\xbb\xbfQ;A;tier;hint\r\n0042;NA;3.10;None\r\n")
    pandas.DataFrame([row]).to_json(tmp_path / "rows.jsonl", orient="records", lines=True)
    columns = ["q"], ["a"], ["tier"], ["hint"]
    dataset = Dataset.create("rows")
    ids = dataset.insert_from_csv_file("rows.csv", *columns)
    ids += dataset.insert_from_jsonl_file("rows.jsonl", *columns)
    ids += dataset.insert_from_pandas(pandas.DataFrame([row]), None, *columns[1:])
    ids += dataset.insert([NewDatasetItem({"q": "0042"}, {"a": "NA"}, {"tier": "3.10"}, {"hint": "None"})])
    first, *rest = dataset
    assert rest == [first] * 3 and first.inputs == {"q": "0042"}
    assert [item.id for item in dataset.get_items()] == ids and len(set(ids)) == 4


def test_an_import_is_all_or_nothing(tmp_path):
    dataset = Dataset.create("rows")
    (tmp_path / "rows.jsonl").write_text('{"q": 1}\n' * 3000 + "{broken\n")
    with pytest.raises(ValueError, match="3001"):
        dataset.insert_from_jsonl_file("rows.jsonl", input_keys=["q"])
    with pytest.raises(ValueError, match=r"no column 'answer'\. The columns are: q"):
        dataset.insert_from_pandas(pandas.DataFrame([{"q": 1}]), ["q"], ["answer"])
    assert len(dataset) == 0
