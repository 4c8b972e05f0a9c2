"""What this program has to know about ClickHouse's functions. Tests hold these lists against a real server's."""

import re

# Table functions that read only what ClickHouse itself holds or makes up.
READING_TABLE_FUNCTIONS = frozenset(
    name.lower()
    for name in (
        "cluster",
        "clusterAllReplicas",
        "dictionary",
        "format",
        "generateRandom",
        "generateSeries",
        "generate_series",
        "merge",
        "mergeTreeIndex",
        "mergeTreeProjection",
        "null",
        "numbers",
        "numbers_mt",
        "timeSeriesData",
        "timeSeriesMetrics",
        "timeSeriesSamples",
        "timeSeriesTags",
        "values",
        "view",
        "zeros",
        "zeros_mt",
    )
)

# These reach files, programs or other hosts, or run text as SQL. `readonly` does not stop them.
_OUTSIDE = re.compile(
    r"(file|url|s3|hdfs|hudi|azureBlobStorage)(Cluster)?|(deltaLake|iceberg|paimon)\w*|remote(Secure)?"
    r"|ai(Classify|Embed|Extract|Generate|Translate)|arrow(Flight|Stream)|bigquery|catboostEvaluate|cosn|elasticsearch"
    r"|eval|executable|filesystem|gcs|hive|jdbc|mongodb|mysql|odbc|oss|postgresql|python|redis|sqlite|viewExplain"
    r"|ytsaurus",
    re.IGNORECASE,
)

_AGGREGATE = re.compile(
    r"(?:(?:quantiles?|median|uniq|covar|stddev|var_?(?:pop|samp)|skew|kurt|topK|approx_top|argAnd|sumMap|deltaSum"
    r"|group(?:Array|UniqArray|Bit|_?Concat|Format|Numeric)|exponential(?:Moving|TimeDecayed)|sequence|stochastic"
    r"|distinct(?:Dynamic|JSON)|studentTTest|cramersV|maxIntersections|(?:first|last)_?value)\w*"
    r"|timeSeries(?:\w+ToGrid\w*|GroupArray|LastTwoSamples)|any_?(?:Heavy|Last|Value)?(?:_?respect_?nulls)?"
    r"|count|sum(?:Count|Kahan|WithOverflow)?|avg(?:Weighted)?|(?:min|max)(?:_by|MappedArrays)?|arg(?:Min|Max)"
    r"|corr(?:Matrix|Stable)?|bit_(?:and|or|xor)|std|(?:array|array_concat|string)_agg|aggThrow|analysisOfVariance"
    r"|anova|boundingRatio|categoricalInformationValue|contingency|entropy|estimateCompressionRatio|flameGraph"
    r"|histogram|intervalLengthSum|kolmogorovSmirnovTest|largestTriangleThreeBuckets|lttb|mannWhitneyUTest|meanZTest"
    r"|arbitrary|bool_(?:and|or)|bitwise_\w+_agg|regr\w+|gini|mergedJSONPatch|hierarchicalKMeans|timeSeries\w+KMasks"
    r"|rankCorr|retention|simpleLinearRegression|singleValueOrNull|sparkbar|theilsU|welchTTest|windowFunnel)"
    r"(?:ArgMax|ArgMin|Array|Distinct|ForEach|If|Map|Merge|OrDefault|OrNull|Resample|SimpleState|State|Tuple)*",
    re.IGNORECASE,
)

# These multiply rows or columns, or depend on the rows beside them, so they would change a query that others share.
_ENTANGLING = re.compile(
    r"arrayJoin|unnest|untuple|columns|grouping|neighbor|running\w+|rowNumberIn\w+|block(Number|Size)", re.IGNORECASE
)


def reaches_outside(function: str) -> bool:
    return bool(_OUTSIDE.fullmatch(function))


def is_aggregate(function: str) -> bool:
    return bool(_AGGREGATE.fullmatch(function))


def entangles(function: str) -> bool:
    return bool(_ENTANGLING.fullmatch(function))
