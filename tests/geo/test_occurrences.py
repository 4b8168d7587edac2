import csv
import gzip
import warnings
import zipfile

import pandas as pd
import pytest
from shared_data import SHARED

import isdm
from isdm.errors import DataWarning
from isdm.geo import download

HEADER = [
    "gbifID",
    "species",
    "countryCode",
    "locality",
    "occurrenceStatus",
    "decimalLatitude",
    "decimalLongitude",
    "coordinateUncertaintyInMeters",
    "eventDate",
    "year",
    "month",
    "day",
]
USABLE = [
    '007|Oryx gazella|NA|"Big dune|PRESENT|-24.5|15.25|7071.5|2016-06-15T16:57|2016|6|15',
    '008|Pica pica|ES|5" north, by; Río|PRESENT|41.94|1.01||2006|2006||',
    "009|Pica pica|ES||PRESENT|41.94|1.01|10|1683-02-01|1683|2|1",
    "010|Pica pica|ES|||41.94|0.0|10|2007-11-13/15|2007|11|",
    "011|Pica pica|ES||PRESENT|41.94|1.01|10||||",
    "012|Pica pica|ES||PRESENT|41.94|1.01|5|2006|2006||",
]
UNUSABLE = {
    "absent": "1|Pica pica|ES||ABSENT|41.0|1.0|||||",
    "no species": "2||ES||PRESENT|41.0|1.0|||||",
    "no coordinates": "3|Pica pica|ES||PRESENT||1.0|||||",
    "invalid coordinates": "4|Pica pica|ES||PRESENT|95.0|1.0|||||",
    "coordinates 0, 0": "5|Pica pica|ES||PRESENT|0.0|0.0|||||",
}
TEXT = "\n".join(["|".join(HEADER), *USABLE, ""]).replace("|", "\t")
TABLE = pd.DataFrame([row.split("|") for row in USABLE], columns=HEADER)
COMMAS = TABLE.replace(r"(\d)\.(\d)", r"\1,\2", regex=True)


@pytest.fixture
def read(tmp_path):
    def read(content, name="download.csv", **options):
        path = tmp_path / name
        if isinstance(content, dict):
            with zipfile.ZipFile(path, "w") as archive:
                for member, text in content.items():
                    archive.writestr(member, text)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return isdm.read_occurrences(path, **options)

    return read


def test_simple_download(read):
    records = read(TEXT)
    first = records.iloc[0]
    assert first[["gbifID", "countryCode", "trait"]].tolist() == ["007", "NA", "Oryx gazella"]
    assert first[["longitude", "latitude", "uncertainty"]].tolist() == [15.25, -24.5, 7071.5]
    assert records["date"].dropna().dt.strftime("%F").tolist() == ["2016-06-15", "1683-02-01"]
    assert records["year"].tolist() == [2016, 2006, 1683, 2007, pd.NA, 2006]
    assert read(TEXT, columns="locality")["locality"][0] == '"Big dune'


def test_each_unusable_row_is_reported(read):
    text = TEXT + "\n".join(UNUSABLE.values()).replace("|", "\t")
    with pytest.warns(DataWarning, match=r"5 of 11 rows.*absent: 1 \(row 8\)"):
        records = read(text)
    assert len(records) == 6
    assert records.attrs["set_aside"] == dict.fromkeys(UNUSABLE, 1)
    with pytest.warns(DataWarning):
        assert read(text, audit=True)["set_aside"].loc[8:].tolist() == list(UNUSABLE)


SAVED = {
    "commas": TABLE.to_csv(index=False),
    "semicolons and decimal commas": COMMAS.to_csv(index=False, sep=";"),
    "quoted decimal commas": COMMAS.to_csv(index=False),
    "quoted tabs": TABLE.to_csv(index=False, sep="\t", quoting=csv.QUOTE_ALL),
    "some quoted tabs": TEXT.replace("Pica pica", '"Pica pica"'),
    "byte-order mark": TEXT.encode("utf-8-sig"),
    "windows encoding": TEXT.encode("cp1252"),
    "windows line ends": TEXT.replace("\n", "\r\n"),
    "header case": TEXT.replace("decimalLatitude", " DECIMAL LATITUDE").replace("spec", "Spec"),
    "empty rows": TEXT.replace("\n", "\n\n" + "\t" * 12 + "\n"),
    "title": "My records\n\n" + TEXT,
    "trimmed rows": TEXT.replace("\t\t\n", "\n"),
    "line break in a cell": TABLE.assign(locality="two\nlines").to_csv(index=False),
    "local dates": TEXT.replace("2016-06-15T16:57", "15/06/2016 16:57"),
    "thousands": TEXT.replace("7071.5", "7,071.5"),
    "thousands and decimal commas": COMMAS.replace("7071,5", "7.071,5").to_csv(sep=";"),
    "zip": {"download/0001.csv": TEXT, "__MACOSX/._0001.csv": ""},
}


@pytest.mark.parametrize("form", SAVED)
def test_saved_forms_give_the_same_table(read, form):
    with warnings.catch_warnings(action="error"):
        pd.testing.assert_frame_equal(read(SAVED[form]), read(TEXT))


def test_gzip_declared_encodings_and_batches(read, monkeypatch):
    expected = read(TEXT)
    pd.testing.assert_frame_equal(read(gzip.compress(TEXT.encode()), "a.csv.gz"), expected)
    pd.testing.assert_frame_equal(read(TEXT.encode("utf-16"), encoding="utf-16"), expected)
    monkeypatch.setattr(download, "BATCH_ROWS", 1)
    pd.testing.assert_frame_equal(read(SAVED["empty rows"]), expected)


def test_archive_follows_its_meta_xml(read, tmp_path):
    dwc = "http://rs.tdwg.org/dwc/terms"
    meta = f"""<archive xmlns="http://rs.tdwg.org/dwc/text/">
      <core rowType="{dwc}/Occurrence" fieldsTerminatedBy="\\t" fieldsEnclosedBy=""
            encoding="ISO-8859-1" ignoreHeaderLines="0">
        <files><location>core.txt</location></files><id index="0"/>
        <field index="1" term="{dwc}/scientificName"/><field index="2" term="{dwc}/taxonRank"/>
        <field index="3" term="{dwc}/decimalLatitude"/>
        <field index="4" term="{dwc}/decimalLongitude"/>
        <field term="{dwc}/countryCode" default="NA"/>
      </core></archive>"""
    core = "1\tAloë vera\tspecies\t-24\t15\tunmapped\n2\tAloë\tgenus\t-24\t15\tunmapped\n"
    files = {"meta.xml": meta, "core.txt": core.encode("latin-1"), "verbatim.txt": TEXT}
    with pytest.warns(DataWarning, match="no species: 1"):
        zipped = read(files, "archive.zip")
    columns = ["trait", "longitude", "latitude", "countryCode"]
    assert zipped[columns].to_numpy().tolist() == [["Aloë vera", 15, -24, "NA"]]
    with zipfile.ZipFile(tmp_path / "archive.zip") as archive:
        archive.extractall(tmp_path / "folder")
    with pytest.warns(DataWarning):
        pd.testing.assert_frame_equal(isdm.read_occurrences(tmp_path / "folder"), zipped)


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({"start": 2006}, [7, 8, 10, 12]),
        ({"start": "2006-06"}, [7, 10]),
        ({"end": 2006}, [8, 9, 12]),
        ({"start": 2007, "end": "2007-11-15"}, [10]),
        ({"start": 2007, "end": pd.Timestamp("2007-11-14")}, []),
        ({"max_uncertainty": 5}, [8, 12]),
        ({"drop_duplicates": True}, [7, 8, 9, 10, 11]),
    ],
)
def test_filters(read, options, kept):
    with pytest.warns(DataWarning):
        assert read(TEXT, **options)["gbifID"].astype(int).tolist() == kept


def test_a_day_without_a_month_is_not_taken_for_one(read):
    text = "species,lat,lon,year,month,day\nPica pica,41,1,2006,,5\nPica pica,41,1,2006,5,\n"
    with pytest.warns(DataWarning, match="outside the dates: 1 .row 2"):
        read(text, start="2006-05", end="2006-05")


def test_ambiguous_dates_are_never_guessed(read):
    text = "species,lat,lon,eventDate\nPica pica,41,1,01/02/2024\n"
    with pytest.warns(DataWarning, match="date_format"):
        assert read(text)["date"].isna().all()
    with pytest.raises(isdm.DataError, match="date_format"):
        read(text, start=2000)
    assert read(text, date_format="%d/%m/%Y")["date"][0] == pd.Timestamp("2024-02-01")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("species,lat,lon\nPica pica,41,94,1,01\n", "Row 2 has more"),
        (TEXT.replace("-24.5", "-245.088.839"), "lost their decimal point"),
        (TEXT.replace("41.94", "4194"), "not decimal degrees"),
        (TEXT.replace("locality", "DecimalLatitude"), "Several columns"),
        (TEXT.replace("species", "name"), "no `species`"),
        (TEXT.replace("Oryx", "Aloë").encode("cp1252"), "encoding="),
        (TEXT.encode("utf-16"), "utf-16"),
        ('species,lat,lon\n"Pica,41,1\nPica,41,1\n', "quotes"),
        ("\t".join(HEADER), "no records"),
        ("", "no header"),
        ({"a.csv": TEXT, "b.csv": TEXT}, "not one"),
        ({"meta.xml": "<archive>"}, "meta.xml"),
    ],
)
def test_faults_are_named(read, content, cause):
    with pytest.raises(isdm.DataError, match=cause):
        read(content)


def test_an_interrupted_download_is_named(read):
    with pytest.raises(isdm.DataError, match="incomplete"):
        read(b"PK\x03\x04", "download.zip")


@pytest.mark.shared
def test_real_download():
    path = SHARED / "gbif" / "simple_download.zip"
    with pytest.warns(DataWarning, match="8 of 91"):
        records = isdm.read_occurrences(path)
    plain = pd.read_csv(path, sep="\t", quoting=csv.QUOTE_NONE).dropna(subset="decimalLatitude")
    assert records["latitude"].tolist() == pytest.approx(plain["decimalLatitude"].tolist())
    assert records["longitude"].tolist() == pytest.approx(plain["decimalLongitude"].tolist())
