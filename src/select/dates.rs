//! Finds the columns that an expression reads as dates. For a TIME column, the outcome changes at midnight.

use sqlparser::ast::{DataType, DateTimeField, Expr, FunctionArg, FunctionArgExpr, FunctionArguments};

const DATE_FUNCTIONS: &str = "convert_tz date datediff day dayname dayofmonth dayofweek dayofyear last_day \
    month monthname quarter timestamp timestampdiff to_days to_seconds unix_timestamp week weekday weekofyear year yearweek";

/// Their names, in lower case.
pub fn columns_read_as_dates(expr: &Expr) -> Vec<String> {
    use DateTimeField::{Hour, Microsecond, Minute, Second};
    let is_date = |kind: &DataType| matches!(kind, DataType::Date | DataType::Datetime(_));
    let operands: Vec<&Expr> = match expr {
        Expr::Cast { expr, data_type, .. } | Expr::Convert { expr, data_type: Some(data_type), .. }
            if is_date(data_type) =>
        {
            vec![expr]
        }
        Expr::Extract { field, expr, .. } if !matches!(field, Hour | Minute | Second | Microsecond) => vec![expr],
        Expr::Function(function) => {
            let name = function.name.to_string().to_lowercase();
            let FunctionArguments::List(list) = &function.args else { return Vec::new() };
            let count = match &*name {
                // Its second argument is a time to add.
                "timestamp" => 1,
                name if DATE_FUNCTIONS.split_ascii_whitespace().any(|own| own == name) => usize::MAX,
                _ => 0,
            };
            let plain = list.args.iter().take(count).filter_map(|argument| match argument {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr),
                _ => None,
            });
            plain.collect()
        }
        _ => Vec::new(),
    };
    let names = operands.into_iter().filter_map(|operand| match operand {
        Expr::Identifier(name) => Some(name),
        Expr::CompoundIdentifier(names) => names.last(),
        _ => None,
    });
    names.map(|name| name.value.to_lowercase()).collect()
}
