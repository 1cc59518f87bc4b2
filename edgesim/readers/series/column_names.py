"""The column names of load series, normalised. Earlier names of a tuple take precedence.

They include those of the performance reports of Huawei, Nokia, Ericsson and ZTE.
"""


def _split_names(text: str) -> tuple[str, ...]:
    return tuple(text.split())


def _add_id_suffixes(text: str) -> tuple[str, ...]:
    return tuple(stem + suffix for stem in text.split() for suffix in ("", "name", "id"))


DATE_NAMES = _split_names("date dateid startdate resultdate reportdate day")
HOUR_NAMES = _split_names("hour hourid hourofday starthour")
MINUTE_NAMES = _split_names("minute minuteid minid")
CALENDAR_NAMES = _split_names("year month day")
TIME_NAMES = (
    *_split_names(
        "time timestamp datetime ts timems timeinterval unixtime ds starttime resulttime "
        "periodstarttime periodstart begintime datetimeid collecttime collectiontime"
    ),
    *DATE_NAMES[:-1],
    *HOUR_NAMES,
    *_split_names("step endtime periodendtime"),
)

# The levels of a network, from the smallest element. An id may be unique only within its parents.
CELL_LEVELS = (
    (
        *_split_names("cell cellid square squareid gridid cellname"),
        *_add_id_suffixes(
            "lncel wcel nrcel eutrancell eutrancellfdd eutrancelltdd utrancell gerancell nrcell "
            "nrcelldu nrcellcu nrducell gcell ucell"
        ),
        *_split_names("objectname eci ecgi cgi ci localcellid lcrid cellindex dn fdn moid"),
        *_split_names("sector sectorid sectorname"),
    ),
    (
        *_split_names("station stationid basestation bs bsid site siteid sitename stationname"),
        *_add_id_suffixes(
            "enodeb enb gnodeb gnb nodeb lnbts nrbts wbts mrbts sbts mrbtssbts bts bcf erbs rbs ne "
            "node managedelement mecontext networkelement enodebfunction gnodebfunction"
        ),
    ),
    _add_id_suffixes("rnc bsc controller subnetwork lac tac cluster city region province"),
)
FALLBACK_CELL_NAMES = ("uniqueid", "id")
VALUE_NAMES = _split_names("value load internet traffic y")
ACTIVITY_PART_NAME = "countrycode"  # Identifies Telecom Italia's records.
# Rows that differ in one of these columns are parts of one load.
PART_NAMES = (
    ACTIVITY_PART_NAME,
    *_add_id_suffixes("qci 5qi service servicetype app application protocol plmn carrier slice"),
    *_split_names("direction apn bearer"),
)
ROW_NUMBER_NAMES = ("", *_split_names("index no sn serialno row unnamed0"))
# Columns that describe a measurement or a cell, and are neither loads nor ids.
ATTRIBUTE_NAMES = _split_names(
    "granularity granularityperiod querygranularity period periodmin periodminute periodminutes "
    "periodduration duration durationmin reliability integrity suspect suspectflag endtime "
    "periodendtime cellfddtddindication lnbtstype netype vendor latitude longitude lat lon pci "
    "earfcn dlearfcn azimuth unit"
)
