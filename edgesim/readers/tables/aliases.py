"""The names that tables and logs have for each standard column."""

_TIME_UNITS = "s sec secs seconds ms msec millis milliseconds us usec micros microseconds ns nanos"


def _add_time_units(names: str) -> str:
    return " ".join(name + unit for name in names.split() for unit in _TIME_UNITS.split())


# Names of an item that is a request's URL, or a part of it. The most complete come first.
_COMPLETE_URL_NAMES = (
    "url requesturi requesturl clientrequesturi httprequesturi httpurl requrl requri urloriginal "
    "urlfull csuri"
)
_PATH_NAMES = (
    "uri path requestpath clientrequestpath reqpath urlpath uripath httppath csuristem uristem "
    "documenturi"
)
URL_NAMES = f"{_COMPLETE_URL_NAMES} {_PATH_NAMES}"
REQUEST_LINE_NAMES = "request requestline httprequest"
# Names of a size that counts a response's body, its headers too, and the whole object.
BODY_SIZE_NAMES = (
    "bodybytessent edgeresponsebodybytes responsebodysize responsebodybytes respbodysize "
    "respbodybytes respbodybyteswritten httpresponsebodybytes bodybytes downstreamcontentsize"
)
TOTAL_SIZE_NAMES = (
    "bytessent edgeresponsebytes scbytes totalbytes httprequestresponsesize propertiesresponsebytes"
)
_OBJECT_SIZE_NAMES = "objsize objectsize objectbytes itemsize contentsize filesize"

# Normalised aliases, which are tried in order if a column's own name is absent.
_COLUMN_ALIASES = {
    "time": "timestamp datetime ts timelocal unixtime clocktime msec timeiso8601 starttime "
    "edgestarttimestamp reqtimesec startutc startlocal timestart eventtime timegenerated optime "
    "edgeendtimestamp " + _add_time_units("time timestamp ts unixtime epoch"),
    "release": _add_time_units("release"),
    "as_of": _add_time_units("asof"),
    "item": "itemid movieid contentid objectid objid videoid object obj content video key "
    f"{URL_NAMES} file cachekey {REQUEST_LINE_NAMES}",
    # Caddy's `user_id` is blank, and its address is nested.
    "user": "requestclientip requestremoteip userid client clientid clientip remoteaddr remoteip "
    "cip cliip clienthost clientaddr clientaddress sourceip downstreamremoteaddress",
    "cell": "cellid",
    "size": f"bytes sizebytes sizeinbytes {BODY_SIZE_NAMES} responsesize responsebytes respsize "
    f"respbytes valuesize {TOTAL_SIZE_NAMES} {_OBJECT_SIZE_NAMES} responselength contentlength",
    "method": "requestmethod httpmethod verb clientrequestmethod reqmethod csmethod "
    "httprequestmethod",
    "status": "statuscode httpstatus response responsecode edgeresponsestatus scstatus "
    "responsestatus responsestatuscode respstatus resstatuscode downstreamstatus httpstatuscode "
    "httpresponsestatuscode",
    "object_size": _OBJECT_SIZE_NAMES,
    "range": "httprange rangeheader requestrange requestheadersrange csrange byterange rangestart "
    "scrangestart",
    "ttl": "ttls ttlsec ttlseconds",
    "operation": "op command cmd",
    "cache_status": "upstreamcachestatus cachecachestatus xedgeresulttype edgeresulttype "
    "responsestate fastlyinfostate cachestate cacheresult xcache xcachestatus senthttpxcache "
    "respheadersxcache respheaderscachestatus downstreamxcache cachehit cache",
    "site": "cell cellid siteid stationid bsid basestation station id sitename cellname name",
    "latitude": "lat latdeg",
    "longitude": "lon lng long londeg",
    "x": "xm east easting posx",
    "y": "ym north northing posy",
}
COLUMN_ALIASES = {column: names.split() for column, names in _COLUMN_ALIASES.items()}
